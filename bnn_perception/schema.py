"""Validated configuration: unknown keys and wrong types are refused by name."""

import glob
import os
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
from natsort import natsorted
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from bnn_perception.errors import ConfigError, one_line

MAX_CONFIG_BYTES = 1 << 18
_REASONS = {"extra_forbidden": "unknown key", "model_type": "expected keys with values, but it is empty or has none"}


class Schema(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


S = TypeVar("S", bound=Schema)


def _existing(path: Path, info: ValidationInfo) -> Path:
    path = Path((info.context or {}).get("data", ""), path.expanduser())
    if not path.exists():
        raise ValueError(f"{path} does not exist; paths start at --data, or else at the config's folder")
    return path


def _matches(pattern: object, info: ValidationInfo) -> list[Path]:
    if not isinstance(pattern, str) or not pattern:
        raise ValueError("give one path or pattern, such as drives/*")
    root, pattern = Path((info.context or {}).get("data", "")), os.path.expanduser(pattern)
    found = [root / pattern] if (root / pattern).exists() else [root / p for p in glob.glob(pattern, root_dir=root)]
    if not found:
        raise ValueError(f"nothing matches {root / pattern}; paths start at --data, or else at the config's folder")
    return natsorted(found)


def _nonzero(value: float) -> float:
    if not value:
        raise ValueError("must not be zero")
    return value


DataPath = Annotated[Path, AfterValidator(_existing)]
DataPaths = Annotated[list[Path], BeforeValidator(_matches)]
"""Given as one path or pattern."""
NonZero = Annotated[float, Field(strict=True), AfterValidator(_nonzero)]
Positive = Annotated[float, Field(gt=0, strict=True)]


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
