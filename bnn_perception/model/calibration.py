"""The calibration of a user's network on disk. It is data, and names no code to run."""

from pathlib import Path
from typing import Annotated, Literal

import pydantic

from bnn_perception.errors import BundleError, one_line
from bnn_perception.model.bundle import read_tensors, write_tensors
from bnn_perception.ood.novelty import NoveltyDetector, NoveltyReference, NoveltySpec
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.schema import Schema, explain
from bnn_perception.staging import flush_to_disk


class _Manifest(Schema):
    format_version: Literal[1] = 1
    network: str
    """The checksum of the network that it was made for."""
    channels: Annotated[int, pydantic.Field(ge=1, le=1 << 20)]
    novelty: NoveltySpec
    risk: RiskSpec | None = None
    sha256: str


def write_calibration(detector: NoveltyDetector, risk: RiskSpec | None, network: str, folder: Path) -> None:
    sha256 = write_tensors(detector.reference, folder / "novelty.safetensors")
    channels = detector.reference.centres.shape[1]
    manifest = _Manifest(network=network, channels=channels, novelty=detector.spec, risk=risk, sha256=sha256)
    (folder / "calibration.json").write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
    flush_to_disk(folder)


def read_calibration(folder: Path, network: str, classes: int) -> tuple[NoveltyDetector, RiskSpec | None]:
    path = folder / "calibration.json"
    try:
        manifest = _Manifest.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except pydantic.ValidationError as error:
        raise BundleError(f"{path}: {explain(error)}.") from error
    except (OSError, ValueError) as error:
        raise BundleError(f"{path} cannot be read: {one_line(error)}. `bnn calibrate` writes it.") from error
    if manifest.network != network:
        raise BundleError(f"{folder} was made for other weights or another feature layer. Calibrate again.")
    if manifest.risk and not manifest.risk.fits(classes):
        raise BundleError(f"{folder} was made for another number of classes. Calibrate again.")
    spec = manifest.novelty
    reference = NoveltyReference(spec, manifest.channels)
    read_tensors(reference, folder / "novelty.safetensors", manifest.sha256)
    return NoveltyDetector(spec, reference), manifest.risk
