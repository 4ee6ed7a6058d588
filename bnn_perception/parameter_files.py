"""ROS parameter files, read without ROS, and the checks that they share with the nodes."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import pydantic

from bnn_perception.errors import ConfigError
from bnn_perception.schema import MAX_CONFIG_BYTES, S, Schema, explain, load_yaml

_KEY = "ros__parameters"
_FLAGS = {
    spelling: value
    for value, words in ((True, "y yes on"), (False, "n no off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
"""ROS also reads these as true and false."""


def validated(schema: type[S], values: Mapping[str, object]) -> S:
    """Parameters that ROS itself owns, such as `use_sim_time`, are passed over."""
    try:
        return schema.model_validate(
            {name: values[name] for name in values if name in schema.model_fields}, strict=True
        )
    except pydantic.ValidationError as error:
        raise ConfigError(f"Parameter {explain(error)}.") from error


def check_unknown(name: str, schema: type[Schema], warn: Callable[[str], None]) -> None:
    """A `/**` section may rightly hold other nodes' parameters, so only a near miss is an error."""
    if meant := difflib.get_close_matches(name, schema.model_fields, n=1, cutoff=0.8):
        raise ConfigError(f"There is no parameter {name}. Did you mean {meant[0]}?")
    warn(f"There is no parameter {name}; it is ignored.")


class ParameterFiles:
    def __init__(self, paths: list[Path], warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._sections = [
            (path, *section) for path in paths for section in _sections(path, load_yaml(path, MAX_CONFIG_BYTES))
        ]
        for path in paths:
            if path not in [section[0] for section in self._sections]:
                raise ConfigError(f"{path} has no section `{_KEY}`, so it is not a ROS parameter file.")

    def full_name(self, node: str) -> str:
        """Find the namespace of a node that is given without one, from the sections that name it."""
        if node.startswith("/"):
            return node
        names = sorted({name for _, name, _ in self._sections if name.endswith(f"/{node}") and "*" not in name})
        if len(names) > 1:
            raise ConfigError(f"The parameters are for several nodes. Pass --node with one of: {', '.join(names)}.")
        return names[0] if names else f"/{node}"

    def values(self, node: str, schema: type[Schema], of_other_nodes: Collection[str] = ()) -> dict[str, Any]:
        """Give the values for the node of this full name. A later section wins over an earlier one."""
        found: dict[str, Any] = {}
        for _, pattern, values in self._sections:
            if _matches(pattern, node):
                found |= values
        for name, value in found.items():
            if name not in schema.model_fields:
                if name != "use_sim_time" and name not in of_other_nodes:
                    check_unknown(str(name), schema, self._warn)
            elif schema.model_fields[name].annotation is bool and isinstance(value, str):
                found[name] = _FLAGS.get(value, value)
        return found

    def drop_files_of(self, schema: type[Schema], *, shared: Collection[str]) -> None:
        """Forget each file that holds only this schema's parameters, unless they are all `shared` with other nodes."""
        for path in {section[0] for section in self._sections}:
            sections = [section for section in self._sections if section[0] == path]
            names = {name for _, _, values in sections for name in values} - {"use_sim_time"}
            if names <= schema.model_fields.keys() and not names <= set(shared):
                self._sections = [section for section in self._sections if section[0] != path]

    def require_used(self, nodes: list[str]) -> None:
        """Refuse a file that reaches none of these nodes, since it would silently leave their defaults in force."""
        for path in dict.fromkeys(section[0] for section in self._sections):
            patterns = [pattern for origin, pattern, _ in self._sections if origin == path]
            if not any(_matches(pattern, node) for pattern in patterns for node in nodes):
                raise ConfigError(
                    f"{path} is for {', '.join(patterns)}, not for {nodes[0]}. Pass --node with its name."
                )


def _sections(path: Path, tree: object, name: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for key, value in tree.items() if isinstance(tree, dict) else ():
        if key != _KEY:
            yield from _sections(path, value, f"{name}/{str(key).strip('/')}")
        elif isinstance(value, dict) and name:
            yield name, value
        else:
            raise ConfigError(
                f"{path}: `{_KEY}` must stand under a node's name, and have parameters indented under it."
            )


def _matches(pattern: str, node: str) -> bool:
    wildcards = {"**": "(/[^/]+)*", "*": "/[^/]+"}
    return bool(
        re.fullmatch("".join(wildcards.get(part, f"/{re.escape(part)}") for part in pattern.split("/")[1:]), node)
    )
