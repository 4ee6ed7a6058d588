"""The nodes' parameters, from a command's options and its parameter files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from bnn_perception.console import warn
from bnn_perception.errors import ConfigError
from bnn_perception.inference.parameters import LoopParameters, Parameters
from bnn_perception.parameter_files import ParameterFiles, validated

if TYPE_CHECKING:
    from bnn_perception.decision.parameters import FusionParameters, PlannerParameters


def node_parameters(context: typer.Context, paths: Sequence[Path] | None, node: str) -> Parameters:
    """An option that was typed wins over a file, and a file wins over an option's default."""
    files = ParameterFiles(list(paths or []), warn)
    node = files.full_name(node)
    files.require_used([node])
    return validated(Parameters, files.values(node, Parameters) | _typed(context))


def stack_parameters(
    context: typer.Context, paths: Sequence[Path] | None, node: str
) -> tuple[Parameters, "FusionParameters", "PlannerParameters"]:
    """Give the parameters of all three nodes. Of fusion's cameras, only the one that `node` serves is kept."""
    from bnn_perception.decision.parameters import FUSION_NODE, PLANNER_NODE, TF, FusionParameters, PlannerParameters

    files, typed = ParameterFiles(list(paths or []), warn), _typed(context)
    node, fusion_node, planner_node = nodes = [files.full_name(name) for name in (node, FUSION_NODE, PLANNER_NODE)]
    files.require_used(nodes)
    known = {*Parameters.model_fields, *FusionParameters.model_fields, *PlannerParameters.model_fields}
    perception = validated(Parameters, files.values(node, Parameters, known) | typed)
    # A launch file gives the perception node's file to that node alone, although its section is named `/**`.
    files.drop_files_of(Parameters, shared=[*FusionParameters.model_fields, *PlannerParameters.model_fields])
    fusion = validated(FusionParameters, files.values(fusion_node, FusionParameters, known))
    planning = {name: typed[name] for name in ("path_from", "on_alarm") if name in typed}
    planner = validated(PlannerParameters, files.values(planner_node, PlannerParameters, known) | planning)
    matching = [
        n for n, name in enumerate(fusion.cameras) if len(fusion.cameras) == 1 or node.endswith(f"/{name.strip('/')}")
    ]
    if len(matching) != 1:
        names = ", ".join(f"/{name.strip('/')}" for name in fusion.cameras)
        raise ConfigError(f"Fusion has several cameras. Pass --node with one of: {names}.")
    (index,) = matching
    one_camera = {
        "cameras": [fusion.cameras[index]],
        "mountings": [typed.get("mounting") or fusion.mountings[index] or TF],
        "rectified": [typed.get("rectified") or fusion.rectified[index % len(fusion.rectified)]],
    }
    return perception, fusion.model_copy(update=one_camera), planner


def portable(parameters: LoopParameters) -> LoopParameters:
    """Give those of the frame loop, with paths that hold in any working directory, such as a Ray worker's."""
    from bnn_perception.model.bundle import portable_name

    fields = parameters.model_dump(include=set(LoopParameters.model_fields))
    paths = {
        name: fields[name] and str(Path(fields[name]).expanduser().resolve()) for name in ("calibration", "ignore_mask")
    }
    return LoopParameters(**fields | paths | {"model": portable_name(parameters.model)})


def _typed(context: typer.Context) -> dict[str, Any]:
    return {
        name: str(value) if isinstance(value, Path) else value
        for name, value in context.params.items()
        if (source := context.get_parameter_source(name)) and source.name != "DEFAULT"
    }
