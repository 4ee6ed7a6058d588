"""The one place that tells the kinds of model apart."""

from collections.abc import Callable
from pathlib import Path

from bnn_perception.errors import ConfigError
from bnn_perception.model.adopted import AdoptedAngles, AdoptedMasks, AdoptedModel
from bnn_perception.model.bundle import AdoptedBundle, AnyBundle, is_factory, load_bundle
from bnn_perception.model.interface import Model
from bnn_perception.model.listening import HeardAngles, HeardBoxes, HeardMasks
from bnn_perception.model.live import LiveModel
from bnn_perception.model.network import Network, load_network
from bnn_perception.model.stored import TrainedModel
from bnn_perception.ood.masks import IgnoreMask

ModelSource = AnyBundle | Network
_ByTask = dict[str, Callable[[AdoptedBundle, Path | None], AdoptedModel]]
_RUN: _ByTask = {"segmentation": AdoptedMasks, "steering": AdoptedAngles}
_HEARD: _ByTask = {"segmentation": HeardMasks, "steering": HeardAngles, "detection": HeardBoxes}


def read_model(name: str | Path) -> ModelSource:
    """`name` is a shipped bundle's, a bundle's folder, or `package.module:factory`."""
    return load_network(str(name)) if is_factory(name) else load_bundle(name)


def make_model(source: ModelSource, *, steering: bool, calibration: str | Path | None, ignore: IgnoreMask) -> Model:
    folder = Path(calibration).expanduser() if calibration else None
    if not isinstance(source, Network | AdoptedBundle):
        return TrainedModel(source, steering=steering, calibration=folder)
    if not steering and (source if isinstance(source, Network) else source.manifest).task == "steering":
        raise ConfigError("This network only steers, so its steering cannot be switched off.")
    return LiveModel(source, folder, ignore) if isinstance(source, Network) else adopted_model(source, folder)


def adopted_model(bundle: AdoptedBundle, calibration: Path | None = None) -> AdoptedModel:
    return (_HEARD if bundle.manifest.answers else _RUN)[bundle.manifest.task](bundle, calibration)
