"""The config with which a model learns from the picked frames once they are labelled, from that of its adoption."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bnn_perception.cache import cache_folder, digest, read_entry, write_entry
from bnn_perception.model.adopted_manifest import AdoptedManifest
from bnn_perception.model.bundle import is_factory
from bnn_perception.model.manifest import Description
from bnn_perception.model.onnx_network import SHARED
from bnn_perception.tasks import Tasks

_NEW_LABELS = "{images: images, labels: export.zip}  # CVAT's export, or export.json from Label Studio"


@dataclass(frozen=True)
class NextConfig:
    command: str
    body: str
    missing: str = ""
    """What the user must still add, as a sentence."""

    @classmethod
    def of(cls, manifest: Description, model: str) -> "NextConfig | None":
        """`model` names it from any folder. A model that does not segment has no use for masks."""
        if not Tasks(manifest).shown[0].has_pre_labels:
            return None
        if isinstance(manifest, AdoptedManifest):
            return _adoption(_from_bundle(manifest, model))
        if is_factory(model):
            return _adoption({"name": manifest.name, "network": {"factory": model}})
        start = _lines({"name": f"{manifest.name}, fine-tuned", "start_from": model})
        return cls("train", f"{start}segmentation:\n  train:\n    - {_NEW_LABELS}\n")

    @property
    def name(self) -> str:
        return f"{self.command}.yaml"

    @property
    def text(self) -> str:
        advice = f"Put the labelling tool's export in this folder, and name it below. {self.missing}".strip()
        return f"# {advice}\n# Then: bnn {self.command} {self.name} --out BUNDLE\n{self.body}"


def _adoption(fields: dict[str, Any]) -> NextConfig:
    """Earlier labels stay, and come before the new ones."""
    needed = {"network": "`network`, as it was adopted", "familiar": "`familiar`, the drives that it is trusted on"}
    missing = ", and ".join(words for key, words in needed.items() if key not in fields)
    labels = "".join(f"  - {entry}\n" for entry in [*map(_value, fields.pop("labels", [])), _NEW_LABELS])
    return NextConfig("adopt", f"{_lines(fields)}labels:\n{labels}", missing and f"Add {missing}.")


def _from_bundle(manifest: AdoptedManifest, model: str) -> dict[str, Any]:
    """A bundle holds its network whole, or its topic, unless it was split at its dropout. It names no footage."""
    fields = manifest.model_dump(mode="json", include={"name", "licence", "trained_on"})
    fields |= {"false_alarm_rate": manifest.novelty.false_alarm_rate, "correct": not manifest.has_own_mask}
    fields |= remembered_adoption(manifest)
    fields |= {"classes": [entry.model_dump(mode="json") for entry in manifest.classes], "trunk": model}
    if manifest.answers:
        fields = fields if "network" in fields else fields | _listening(manifest)
    elif not manifest.network.dropout:
        fields["network"] = {"onnx": str(Path(model.removesuffix("/bundle.json"), SHARED))}
        fields["input"] = manifest.network.input.model_dump(mode="json", exclude={"type"}, exclude_none=True)
        fields["output"] = manifest.network.output.model_dump(mode="json", exclude={"name"}, exclude_none=True)
    return fields


def _listening(manifest: AdoptedManifest) -> dict[str, Any]:
    """Give the keys that say how their masks are read."""
    assert manifest.answers
    assert manifest.listening
    values: dict[str, list[str]] = {}
    for value, index in manifest.listening.values.items():
        values.setdefault(manifest.class_names[index], []).append(value)
    framing = manifest.network.input.model_dump(mode="json", include={"size", "crop", "letterbox"}, exclude_none=True)
    return {"network": {"mask_topic": manifest.answers.topic, "values": values}, "input": framing}


def _lines(fields: dict[str, Any]) -> str:
    lines = []
    for key, value in fields.items():
        if isinstance(value, list) and value:
            lines += [f"{key}:", *(f"  - {_value(entry)}" for entry in value)]
        else:
            lines.append(f"{key}: {_value(value)}")
    return "\n".join(lines) + "\n"


def _value(value: object) -> str:
    """JSON is YAML 1.2, in which any name stays text."""
    return json.dumps(value, ensure_ascii=False)


def remember_adoption(manifest: Description, config: dict[str, Any]) -> None:
    """`manifest` is that of the written bundle. On a read-only disk, nothing is remembered.

    The config names the user's footage, so it stays in the cache, and does not travel with the bundle.
    """
    with suppress(OSError):
        write_entry(_path(manifest), json.dumps(config).encode())


def remembered_adoption(manifest: Description) -> dict[str, Any]:
    """It is empty if the network was adopted elsewhere, or the cache was cleared."""
    return dict(json.loads(read_entry(_path(manifest)) or "{}"))


def _path(manifest: Description) -> Path:
    """The key holds through `bnn calibrate` and `bnn pack`."""
    return (
        cache_folder()
        / "adoptions"
        / digest(manifest.name, manifest.sha256.get(SHARED) or manifest.sha256["surround.safetensors"])
    )
