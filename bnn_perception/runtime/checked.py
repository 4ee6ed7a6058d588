"""Using a faster runtime only once it has been shown to agree with the plain one."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from bnn_perception.errors import DeviceError, RestartError, one_line
from bnn_perception.model.interface import Encode
from bnn_perception.runtime.predictor import Predict
from bnn_perception.tasks import KINDS
from bnn_perception.uncertainty.tensors import Tensors


@dataclass(frozen=True)
class Runtime:
    """This is one way to run the predictor's two halves."""

    name: str
    encode: Encode
    predict: Predict


@dataclass(frozen=True)
class Candidate:
    name: str
    build: Callable[[], Runtime]


class CheckedRuntime:
    """This uses the first candidate that works and agrees with the plain runtime, and that one if none does."""

    def __init__(
        self,
        plain: Runtime,
        candidates: Sequence[Candidate] = (),
        *,
        batch_size: int = 1,
        fallbacks: Sequence[str] = (),
    ) -> None:
        self.plain = plain
        self.batch_size = batch_size
        """The most frames that are worth giving it at once."""
        self.fallbacks = list(fallbacks)
        """Why each faster way of running was given up."""
        self._candidates = list(candidates)
        self._fast: Runtime | None = None
        self._checked: set[Hashable] = set()
        self._lost: RestartError | None = None

    @property
    def name(self) -> str:
        return self._candidates[0].name if self._candidates else self.plain.name

    def run(self, outputs_of: Callable[[Runtime], Tensors], shapes: Hashable) -> Tensors:
        """The check is repeated for all new `shapes`, since each needs a new graph."""
        if self._lost:
            raise self._lost
        if self._candidates and shapes not in self._checked:
            self._choose(outputs_of)
            self._checked.add(shapes)
        return outputs_of(self._fast or self.plain)

    def _choose(self, outputs_of: Callable[[Runtime], Tensors]) -> None:
        expected = outputs_of(self.plain)
        while self._candidates:
            try:
                self._fast = self._fast or self._candidates[0].build()
                check_agreement(outputs_of(self._fast), expected)
                return
            except RestartError as error:
                self._lost = error
                raise
            except Exception as error:  # Triton's compiler and CUDA's capture raise errors of many kinds.
                self.fallbacks.append(f"{self._candidates.pop(0).name} failed: {one_line(error)}")
                self._fast = None
                self._checked.clear()


def check_agreement(actual: Tensors, expected: Tensors) -> None:
    """Raise unless the outputs differ by no more than half precision explains. NaN never agrees."""
    limits = {name: limit for kind in KINDS for name, limit in kind.tolerances(expected).items()}
    gaps = {name: float((actual[name].cpu() - expected[name].cpu()).abs().mean()) for name in limits}
    if "labels" in expected:
        gaps["labels"] = float((actual["labels"].cpu() != expected["labels"].cpu()).float().mean())
        limits["labels"] = 0.05
    for name, limit in limits.items():
        if not gaps[name] <= limit:
            raise DeviceError(f"{name} differs from the plain path by {gaps[name]:.3g}, more than {limit:.3g}")
