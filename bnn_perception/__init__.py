"""Steering and segmentation with honest uncertainty, at about the cost of one ordinary pass."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from bnn_perception.errors import BnnError

if TYPE_CHECKING:
    from bnn_perception.answers import Detection
    from bnn_perception.inference.prediction import Prediction
    from bnn_perception.model.network import Network
    from bnn_perception.posterior.monte_carlo import MonteCarlo
    from bnn_perception.runtime.perception import Perception

# By default torch's threads spin for milliseconds after each step, on the cores that ONNX Runtime or publishing need
# just then. Torch reads this when it is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")

__version__ = "0.2.0"
__all__ = ["BnnError", "Detection", "MonteCarlo", "Network", "Perception", "Prediction", "__version__"]

_LAZY = {
    "Detection": "answers",
    "MonteCarlo": "posterior.monte_carlo",
    "Network": "model.network",
    "Perception": "runtime.perception",
    "Prediction": "inference.prediction",
}


def __getattr__(name: str) -> Any:
    """Import torch only when it is needed, so that `bnn info` and `bnn play` start at once."""
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
