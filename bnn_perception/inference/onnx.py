"""The predictor's second half on ONNX Runtime. It is converted once for each shape of its inputs, and then cached."""

from torch.utils import _pytree as pytree

from bnn_perception.errors import BnnError, DeviceError, one_line
from bnn_perception.inference.checked import check_agreement
from bnn_perception.inference.predictor import Predictor
from bnn_perception.inference.tracing import simplified, trace
from bnn_perception.model.runtime import CPU, Providers, Session, conversion_key, converted, new_session
from bnn_perception.posterior.networks import Networks
from bnn_perception.uncertainty.tensors import Tensors

_SHAPES_KEPT = 16


class OnnxPredict:
    """The sampled weights are inputs of the graph, so a new seed needs no conversion."""

    def __init__(self, predictor: Predictor, providers: Providers) -> None:
        self._predictor, self._providers = predictor, providers
        self._sessions: dict[object, Session] = {}

    def __call__(self, inputs: Tensors, networks: list[Networks]) -> Tensors:
        feeds = inputs | {f"weights_{number}": each for number, each in enumerate(pytree.tree_leaves(networks))}
        shapes = tuple(tensor.shape for tensor in feeds.values())
        self._sessions[shapes] = session = self._sessions.pop(shapes, None) or self._new_session(
            feeds, inputs, networks
        )
        if len(self._sessions) > _SHAPES_KEPT:
            del self._sessions[next(iter(self._sessions))]
        return session(feeds)

    def _new_session(self, feeds: Tensors, inputs: Tensors, networks: list[Networks]) -> Session:
        """A graph is checked against torch when it is converted, and on a GPU at every start."""
        predictor, is_on_cpu = self._predictor, self._providers[0][0] == CPU
        shapes = [list(tensor.shape) for tensor in feeds.values()]
        key = conversion_key(
            predictor.model.fingerprint, shapes, predictor.deterministic, predictor.ignore.checksum(), is_on_cpu
        )

        def convert() -> bytes:
            graph = simplified(trace(lambda: predictor.predict(inputs, networks), feeds))
            check_agreement(new_session(graph)(feeds), predictor.predict(inputs, networks))
            return graph

        try:
            session = new_session(converted(key, convert), self._providers)
            if not is_on_cpu:
                check_agreement(session(feeds), predictor.predict(inputs, networks))
        except Exception as error:  # The exporter and the runtime raise errors of many kinds.
            cause = str(error).rstrip(".") if isinstance(error, BnnError) else one_line(error)
            raise DeviceError(f"This model cannot run on ONNX Runtime: {cause}. Choose the backend torch.") from error
        return session
