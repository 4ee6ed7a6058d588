"""The node's parameters, from a command's options and its parameter files."""

from collections.abc import Sequence
from pathlib import Path

import typer

from bnn_perception.console import warn
from bnn_perception.inference.parameters import Parameters
from bnn_perception.parameter_files import ParameterFiles, validated


def node_parameters(context: typer.Context, paths: Sequence[Path] | None, node: str) -> Parameters:
    """An option that was typed wins over a file, and a file wins over an option's default."""
    files = ParameterFiles(list(paths or []), warn)
    node = files.full_name(node)
    files.require_used([node])
    typed = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in context.params.items()
        if (source := context.get_parameter_source(name)) and source.name != "DEFAULT"
    }
    return validated(Parameters, files.values(node, Parameters) | typed)
