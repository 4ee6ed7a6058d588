"""Validated configuration: unknown keys and wrong types are refused by name."""

import glob
import operator
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
from natsort import natsorted
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.reader import ReaderError

from bnn_perception.errors import ConfigError, one_line

_NO_BREAK = "\N{NO-BREAK SPACE}".encode()
MAX_CONFIG_BYTES = 1 << 18
_REASONS = {"extra_forbidden": "unknown key", "model_type": "expected keys with values, but it is empty or has none"}


class Schema(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def unless_given(self: "S", defaults: Mapping[str, object]) -> "S":
        """Give a copy with other defaults. What the user typed stays."""
        return self.model_copy(
            update={key: value for key, value in defaults.items() if key not in self.model_fields_set}
        )


S = TypeVar("S", bound=Schema)


def _existing(path: Path, info: ValidationInfo) -> Path:
    path = Path((info.context or {}).get("data", ""), os.path.expanduser(path))
    if not os.path.exists(path):
        raise ValueError(f"{path} does not exist; paths start at --data, or else at the config's folder")
    return path


def _matches(pattern: object, info: ValidationInfo) -> list[Path]:
    if not isinstance(pattern, str) or not pattern:
        raise ValueError("give one path or pattern, such as drives/*")
    root, pattern = Path((info.context or {}).get("data", "")), os.path.expanduser(pattern)
    found = (
        [root / pattern] if os.path.exists(root / pattern) else [root / p for p in glob.glob(pattern, root_dir=root)]
    )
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
    """Return the first few faults on one line, each after its key. Unknown keys come first: they cause the others."""
    faults = []
    for fault in sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")[:3]:
        key = ".".join(str(part) for part in fault["loc"] if not str(part).startswith("("))  # Less a union's tag.
        reason = _REASONS.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        faults.append(f"{key}: {reason}" if key else reason)
    return "; ".join(faults)


def read_yaml(path: Path, schema: type[S], context: dict[str, Any] | None = None) -> S:
    """Read a configuration file. `context` goes to the schema's validators."""
    try:
        return schema.model_validate(load_yaml(path, MAX_CONFIG_BYTES), context=context)
    except pydantic.ValidationError as error:
        raise ConfigError(f"{path}: {explain(error)}.") from error


def load_yaml(path: Path, max_bytes: int) -> Any:
    """Read a YAML 1.2 file, in which `1e-3` is a number, `no` is text and a repeated key is an error."""
    yaml, data = YAML(typ="safe", pure=True), b""
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", YAMLWarning)  # An anchor may be defined again.
            data = file.read(max_bytes + 1)
            if len(data) <= max_bytes:
                root = yaml.compose(data)
                if root is None:
                    return None
                if _has_at_most(root, max_bytes):
                    return yaml.constructor.construct_document(root)
    except Exception as error:  # ruamel lets through whatever int(), float() and date() raise.
        hint = " It has a no-break space, as text from a web page can: retype it." if _NO_BREAK in data else ""
        raise ConfigError(f"{path} cannot be read as YAML: {_cause(error)}.{hint}") from error
    once = " once its aliases are expanded" if len(data) <= max_bytes else ""
    raise ConfigError(f"{path} is larger than the limit of {max_bytes // 1024} KiB{once}. Shorten or split it.")


def _has_at_most(root: Node, values: int) -> bool:
    """An alias counts as all that it stands for, so a few lines cannot grow into millions of values."""
    waiting = [root]
    while waiting and len(waiting) <= values:
        node, values = waiting.pop(), values - 1
        if isinstance(node, SequenceNode):
            waiting += node.value
        elif isinstance(node, MappingNode):
            waiting += [part for pair in node.value for part in pair]
    return not waiting


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, ReaderError):
        return f"it is not UTF-8 text at position {error.position}. Save it as UTF-8"
    if isinstance(error, MarkedYAMLError) and error.problem and error.problem_mark:
        cause = f"line {error.problem_mark.line + 1}: {one_line(Exception(error.problem))}"
        if error.context_mark and error.context:
            cause += f", {error.context} from line {error.context_mark.line + 1}"
        if "'\\t'" in error.problem:
            return f"{cause}. Indent with spaces, not tabs"
        return f"{cause}. Put a path with backslashes in single quotes" if "escape" in error.problem else cause
    return one_line(error)


MIN_SAMPLES = 1
MAX_SAMPLES = 256


def checked_samples(samples: int) -> int:
    if not MIN_SAMPLES <= operator.index(samples) <= MAX_SAMPLES:
        raise ConfigError(f"samples must be from {MIN_SAMPLES} to {MAX_SAMPLES}, not {samples}.")
    return int(samples)
