"""The one place that tells the kinds of model apart."""

from pathlib import Path

from bnn_perception.model.adopted import AdoptedModel
from bnn_perception.model.bundle import AdoptedBundle, AnyBundle, is_factory, load_bundle
from bnn_perception.model.interface import Model
from bnn_perception.model.listening import ListeningModel
from bnn_perception.model.live import LiveModel
from bnn_perception.model.network import Network, load_network
from bnn_perception.model.stored import TrainedModel
from bnn_perception.ood.masks import IgnoreMask

ModelSource = AnyBundle | Network


def read_model(name: str | Path) -> ModelSource:
    """`name` is a shipped bundle's, a bundle's folder, or `package.module:factory`."""
    return load_network(str(name)) if is_factory(name) else load_bundle(name)


def make_model(source: ModelSource, *, steering: bool, calibration: str | Path | None, ignore: IgnoreMask) -> Model:
    folder = Path(calibration).expanduser() if calibration else None
    if isinstance(source, Network):
        return LiveModel(source, steering=steering, calibration=folder, ignore=ignore)
    if isinstance(source, AdoptedBundle):
        return adopted_model(source, steering=steering, calibration=folder)
    return TrainedModel(source, steering=steering, calibration=folder)


def adopted_model(bundle: AdoptedBundle, *, steering: bool = True, calibration: Path | None = None) -> AdoptedModel:
    kind = ListeningModel if bundle.manifest.answers else AdoptedModel
    return kind(bundle, steering=steering, calibration=calibration)
