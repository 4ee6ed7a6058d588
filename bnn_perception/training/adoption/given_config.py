"""An adoption's config as plain data, so that `bnn mine` can write it again with new labels."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bnn_perception.datasets.entries import Described
from bnn_perception.training.adoption.config import AdoptionConfig


def recorded(config: AdoptionConfig) -> dict[str, Any]:
    """Give the keys that were typed, with paths that hold in any folder. The bundle itself names the backbone."""
    fields: dict[str, Any] = _typed(config)
    fields.pop("trunk", None)
    for source, text in fields["network"].items():
        if text and source in ("onnx", "transformers") and Path(text).exists():
            fields["network"][source] = str(Path(text).absolute())
    for key in {"familiar", "labels"} & set(fields):
        fields[key] = [each for entry in getattr(config, key) for each in _entries(entry)]
    return fields


def _entries(entry: BaseModel) -> list[dict[str, Any]]:
    """Give an entry for each path that its pattern matched, so that footage which is added later is not trusted."""
    fields = _typed(entry)
    if isinstance(entry, Described):
        root = entry.inputs()[0].root.absolute()
        for truth, key in (("labels", "folder"), ("anomalies", "folder"), ("steering", "log")):
            if (text := (fields.get(truth) or {}).get(key)) and not text.startswith("{input}"):
                fields[truth][key] = str(root / Path(text).expanduser())
    pattern = next((key for key in ("path", "bags") if key in fields), None)
    return [fields | {pattern: path} for path in fields[pattern]] if pattern else [fields]


def _typed(value: Any) -> Any:
    if isinstance(value, BaseModel):
        # `correct: true` sets no field, and an empty mapping would switch it off.
        names = value.model_fields_set or type(value).model_fields
        return {name: _typed(field) for name, field in value if name in names}
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(each) for each in value]
    return str(value.absolute()) if isinstance(value, Path) else value
