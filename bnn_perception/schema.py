"""Validated configuration: unknown keys and wrong types are refused by name."""

from pathlib import Path
from typing import Any, TypeVar

import pydantic
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from bnn_perception.errors import ConfigError, one_line

MAX_CONFIG_BYTES = 1 << 18
_REASONS = {"extra_forbidden": "unknown key", "model_type": "expected keys with values, but it is empty or has none"}


class Schema(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


S = TypeVar("S", bound=Schema)


def explain(error: pydantic.ValidationError) -> str:
    """The first few faults on one line, each after its key. Unknown keys come first: they cause the others."""
    faults = []
    for fault in sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")[:3]:
        key = ".".join(str(part) for part in fault["loc"] if not str(part).startswith("("))  # Less a union's tag.
        reason = _REASONS.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        faults.append(f"{key}: {reason}" if key else reason)
    return "; ".join(faults)


def read_yaml(path: Path, schema: type[S], context: dict[str, Any] | None = None) -> S:
    """Read a YAML 1.2 file, in which `1e-3` is a number, `no` is text and a repeated key is an error."""
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_CONFIG_BYTES // 1024} KiB, the limit for a configuration.")
        return schema.model_validate(YAML(typ="safe", pure=True).load(path.read_bytes()), context=context)
    except pydantic.ValidationError as error:
        raise ConfigError(f"{path}: {explain(error)}.") from error
    except (OSError, YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} cannot be read as YAML: {one_line(error)}.") from error
