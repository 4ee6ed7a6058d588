"""The bundle on disk: `bundle.json`, a safetensors file for each head, any adopted network, and a packed `trunk/`."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pydantic
import safetensors.torch
import torch
from torch import nn

from bnn_perception.answers import SHIPPED
from bnn_perception.errors import BundleError, one_line
from bnn_perception.heads.second_opinion import Correction, SegmentationOpinion, SteeringOpinion, UncertaintyHead
from bnn_perception.heads.segmentation import SegmentationHead
from bnn_perception.heads.steering import SteeringHead
from bnn_perception.model.adopted_manifest import AdoptedManifest
from bnn_perception.model.backbone import Backbone, backbone_checksum, backbone_files, format_1_stride, locate_backbone
from bnn_perception.model.manifest import (
    FORMAT_VERSION,
    BackboneSpec,
    BundleManifest,
    HeadSpec,
    Manifest,
    SegmentationSpec,
    SteeringSpec,
    migrated,
)
from bnn_perception.model.onnx_backbone import onnx_backbone
from bnn_perception.model.onnx_network import SAMPLED, SHARED
from bnn_perception.model.sessions import Providers
from bnn_perception.ood.novelty import NoveltyReference
from bnn_perception.posterior.distance import DistanceTerm
from bnn_perception.posterior.dropout import DropoutPerceptron
from bnn_perception.posterior.ensemble import StoredNetworks
from bnn_perception.posterior.networks import SampledLayers
from bnn_perception.posterior.variational import GaussianPerceptron
from bnn_perception.schema import explain
from bnn_perception.staging import flush_to_disk, new_folder

_SKYLINE = 0.4
"""The share of the frame's height that a second opinion on steering leaves out."""


class _WithBackbone:
    """These methods are common to both kinds of bundle."""

    manifest: BundleManifest
    folder: Path | None

    @property
    def packed(self) -> bool:
        return self.folder is not None and (self.folder / "trunk").is_dir()

    def backbone_folder(self) -> Path:
        """Return the packed backbone, or else the one named, once it is known to be the one trained with."""
        spec = self.manifest.trunk
        folder = self.folder / "trunk" if self.folder and self.packed else locate_backbone(spec.name)
        if backbone_checksum(folder) != spec.sha256:
            raise BundleError(
                f"The weights in {folder} are not the {spec.name} that the bundle {self.manifest.name!r} was "
                "trained on: the checksum differs. Restore that backbone, or train the bundle again."
            )
        return folder

    def stride(self) -> int:
        return self.manifest.trunk.stride or format_1_stride(self.backbone_folder())

    def load_backbone(self) -> Backbone:
        return Backbone(self.backbone_folder(), self.manifest.trunk.layers, self.stride())

    def onnx_backbone(self, providers: Providers | None = None, *, int8: bool = False) -> Backbone:
        return onnx_backbone(self.backbone_folder(), self.manifest.trunk, self.stride(), providers, int8=int8)


@dataclass(frozen=True)
class Bundle(_WithBackbone):
    """This is a bundle whose heads were trained."""

    manifest: Manifest
    segmentation: SegmentationHead | None
    steering: SteeringHead | None
    novelty: NoveltyReference
    folder: Path | None = None

    def heads(self) -> dict[str, nn.Module]:
        """Return the heads that it has, by file name."""
        heads = {"segmentation": self.segmentation, "steering": self.steering, "novelty": self.novelty}
        return {f"{name}.safetensors": head for name, head in heads.items() if head is not None}

    def head_identity(self) -> object:
        return self.manifest.sha256.get("segmentation.safetensors")


@dataclass(frozen=True)
class AdoptedBundle(_WithBackbone):
    manifest: AdoptedManifest
    graphs: Mapping[str, bytes]
    """The network's ONNX files, by name."""
    uncertainty_head: UncertaintyHead
    novelty: NoveltyReference
    folder: Path | None = None

    def heads(self) -> dict[str, nn.Module]:
        return {"surround.safetensors": self.uncertainty_head, "novelty.safetensors": self.novelty}

    def head_identity(self) -> object:
        return self.manifest.network, self.manifest.sha256 | {"novelty.safetensors": ""}


AnyBundle = Bundle | AdoptedBundle


def new_uncertainty_head(manifest: AdoptedManifest) -> UncertaintyHead:
    classes, channels, spec = len(manifest.classes), manifest.trunk.channels, manifest.second_opinion
    term = DistanceTerm(channels=channels[-1], outputs=classes or 1, stream=3, **manifest.distance_term.model_dump())
    if manifest.correction:
        head = SegmentationHead(channels=sum(channels), classes=classes, **manifest.correction.model_dump())
        return UncertaintyHead(term, correction=Correction(head))
    if spec is None:
        return UncertaintyHead(term)
    if classes:
        shape = spec.model_dump(exclude={"map_scale"})
        return UncertaintyHead(term, opinion=SegmentationOpinion(channels=sum(channels), classes=classes, **shape))
    shape = spec.model_dump(include={"width", "dropout"})
    steers = SteeringHead(channels=channels[-1], skip_top=_SKYLINE, linear_spread=False, **shape)
    return UncertaintyHead(term, opinion=SteeringOpinion(steers))


def new_segmentation_head(spec: SegmentationSpec, backbone: BackboneSpec) -> SegmentationHead:
    head = SegmentationHead(
        channels=sum(backbone.channels), classes=len(spec.classes), width=spec.width, dropout=spec.dropout
    )
    head.classifier = new_sampled_layers(spec, head.classifier.widths, stream=head.classifier.stream)
    head.distance_term = new_distance_term(spec, backbone)
    return head


def new_distance_term(spec: SegmentationSpec, backbone: BackboneSpec) -> DistanceTerm | None:
    if spec.distance_term is None:
        return None
    settings = spec.distance_term.model_dump()
    return DistanceTerm(channels=backbone.channels[-1], outputs=len(spec.classes), stream=3, **settings)


def new_steering_head(spec: SteeringSpec) -> SteeringHead:
    head = SteeringHead(**spec.model_dump(include={"channels", "skip_top", "width", "dropout", "linear_spread"}))
    head.regressor = new_sampled_layers(spec, head.regressor.widths, stream=head.regressor.stream)
    return head


def is_factory(model: str | Path) -> bool:
    """Tell whether it names the user's own network, as `package.module:factory`, and no folder."""
    return isinstance(model, str) and bool(re.fullmatch(r"\w+(\.\w+)*:\w+", model)) and not Path(model).exists()


def portable_name(model: str) -> str:
    """Return the same bundle, from any working directory."""
    return model if model in _shipped() or is_factory(model) else str(Path(model).expanduser().resolve())


def load_bundle(model: str | Path) -> AnyBundle:
    """Read a shipped bundle by name, or any other by its folder. Write `./road` for a folder of a shipped name."""
    if is_factory(model):
        raise BundleError(f"This needs a bundle, but {model} names a network of your own. `bnn adopt` makes one of it.")
    shipped = _shipped()
    folder = SHIPPED / model if model in shipped else Path(model).expanduser()
    if folder.name == "bundle.json":
        folder = folder.parent
    if (folder / "calibration.json").is_file():
        raise BundleError(
            f"{model} is the calibration of a network. Give its factory as the model, and this as calibration."
        )
    if not (folder / "bundle.json").is_file():
        raise BundleError(f"{model} is neither a shipped bundle ({', '.join(shipped)}) nor a folder with bundle.json.")
    manifest = _read_manifest(folder / "bundle.json")
    with torch.random.fork_rng(devices=[]):  # Building a head draws initial weights; leave the caller's stream alone.
        bundle = _empty_bundle(manifest, folder)
    for name, head in bundle.heads().items():
        read_tensors(head, folder / name, manifest.sha256.get(name))
    return bundle


def _empty_bundle(manifest: Manifest | AdoptedManifest, folder: Path) -> AnyBundle:
    novelty = NoveltyReference(manifest.novelty, manifest.trunk.channels[-1])
    if isinstance(manifest, AdoptedManifest):
        names = [] if manifest.answers else [SHARED, SAMPLED] if manifest.network.dropout else [SHARED]
        graphs = {name: _read_checked(folder / name, manifest.sha256.get(name)) for name in names}
        return AdoptedBundle(manifest, graphs, new_uncertainty_head(manifest), novelty, folder)
    segmentation = new_segmentation_head(manifest.segmentation, manifest.trunk) if manifest.segmentation else None
    steering = new_steering_head(manifest.steering) if manifest.steering else None
    return Bundle(manifest, segmentation, steering, novelty, folder)


def write_bundle(bundle: AnyBundle, folder: Path, *, packed: bool = False) -> None:
    """Fill an empty folder, which should come from `new_folder`. A `packed` bundle has its backbone inside."""
    if packed:
        (folder / "trunk").mkdir()
        for file in backbone_files(bundle.backbone_folder()):
            shutil.copyfile(file, folder / "trunk" / file.name)
    checksums = {name: write_tensors(head, folder / name) for name, head in bundle.heads().items()}
    for name, graph in bundle.graphs.items() if isinstance(bundle, AdoptedBundle) else ():
        (folder / name).write_bytes(graph)
        checksums[name] = hashlib.sha256(graph).hexdigest()
    backbone = bundle.manifest.trunk.model_copy(update={"stride": bundle.stride()})
    manifest = bundle.manifest.model_copy(update={"sha256": checksums, "trunk": backbone})
    (folder / "bundle.json").write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
    flush_to_disk(folder)


def pack_bundle(model: str | Path, out: Path) -> None:
    """Copy a bundle with its backbone inside, so that loading it never touches the network."""
    bundle = load_bundle(model)
    with new_folder(out) as folder:
        write_bundle(bundle, folder, packed=True)


def read_tensors(module: nn.Module, path: Path, sha256: str | None) -> None:
    """Fill a module from a safetensors file, and freeze it."""
    try:
        module.load_state_dict(safetensors.torch.load(_read_checked(path, sha256)))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise BundleError(f"{path} cannot be loaded: {one_line(error)}. Copy it again.") from error
    module.eval().requires_grad_(False)


def _read_checked(path: Path, sha256: str | None) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BundleError(f"{path} cannot be loaded: {one_line(error)}. Copy it again.") from error
    if hashlib.sha256(data).hexdigest() != sha256:
        raise BundleError(f"{path} is cut short or changed: its checksum differs. Copy it again.")
    return data


def write_tensors(module: nn.Module, path: Path) -> str:
    """Write a module as a safetensors file, and return the file's checksum."""
    data = safetensors.torch.save({key: _compact(tensor) for key, tensor in module.state_dict().items()})
    path.write_bytes(data)
    return hashlib.sha256(data).hexdigest()


def _shipped() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob("*/bundle.json"))


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """Half precision where that loses nothing, as for weights that training rounded before calibrating."""
    tensor = tensor.cpu().contiguous()
    return tensor.half() if tensor.is_floating_point() and torch.equal(tensor.half().float(), tensor) else tensor


def _read_manifest(path: Path) -> Manifest | AdoptedManifest:
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, RecursionError, ValueError) as error:
        raise BundleError(f"{path} cannot be read: {one_line(error)}. Copy the bundle again.") from error
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BundleError(f"{path} has format {version}, but this release reads up to {FORMAT_VERSION}. Upgrade it.")
    try:
        is_adopted = isinstance(fields, dict) and "network" in fields
        return (AdoptedManifest if is_adopted else Manifest).model_validate(migrated(fields))
    except pydantic.ValidationError as error:
        raise BundleError(f"{path}: {explain(error)}.") from error


def new_sampled_layers(spec: HeadSpec, widths: Sequence[int], *, stream: int) -> SampledLayers:
    if spec.method == "mc_dropout":
        return DropoutPerceptron(widths, rate=spec.dropout, stream=stream)
    if spec.method == "variational":
        return GaussianPerceptron(widths, stream=stream)
    return StoredNetworks(widths, count=spec.networks, last_layer=spec.last_layer, stream=stream)
