"""What programs can depend on, one fact a line. `python -m support.surface`, from test/, prints it.

These are the names that the docs, `--help` and `config/` show. Defaults may change, so they are left out.
"""

import dataclasses
import importlib
import inspect
import re
from xml.etree import ElementTree

import typer

import bnn_perception
from bnn_perception.answers import SHIPPED
from bnn_perception.cli.main import app
from bnn_perception.decision.parameters import FusionParameters, PlannerParameters
from bnn_perception.inference import prediction
from bnn_perception.inference.parameters import Parameters
from bnn_perception.model.bundle import load_bundle
from bnn_perception.ood.novelty import OutOfDistribution
from bnn_perception.ood.risk import Risk
from bnn_perception.replay.table import Row
from bnn_perception.runtime.topics import Topics
from support.commands import ROOT

DOCUMENTED = {
    "Perception": "load __call__ batch reseed warm_up time_stages samples backend fallbacks",
    "MonteCarlo": "__init__ __call__",
    "decision.evidence.Evidence": "of",
    "decision.fusion.Fusion": "add occupancy",
    "decision.lens.Lens": "__init__",
    "decision.planner.Planner": "__init__ decide guard guard_angle follow corridor_risk",
    "decision.planner.Decision": "",
    "decision.planner.PlannerSettings": "",
    "decision.poses.Mounting": "of_angles",
    "decision.poses.Pose": "",
    "inference.prediction.Prediction": "",
    "model.manifest.Description": "drivable",
    "ood.alarm.Alarm": "update",
}
"""The members that docs/python.md and docs/own-network.md show, and those that sim/closed_loop/driver.py uses."""


def python():
    yield from (f"python bnn_perception.{name}" for name in bnn_perception.__all__)
    yield from (f"python Network({name}=)" for name in bnn_perception.Network.model_fields)
    for kind in (
        *(kind for name, kind in inspect.getmembers(prediction, dataclasses.is_dataclass) if name != "Result"),
        OutOfDistribution,
        Risk,
    ):
        yield from (f"python {kind.__name__}.{field.name}" for field in dataclasses.fields(kind))
    for path, members in DOCUMENTED.items():
        module, _, name = f"bnn_perception.{path}".rpartition(".")
        kind = getattr(importlib.import_module(module), name)
        yield f"python {path}"
        for member in members.split():
            yield f"python {path}.{member}"
            if inspect.isroutine(method := getattr(kind, member)):
                yield from (f"python {path}.{member}({argument})" for argument in _arguments(method))


def _arguments(function):
    for place, argument in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        yield argument.name if argument.kind == argument.KEYWORD_ONLY else f"{place}: {argument.name}"


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"command bnn {name} {flag}" for option in command.params for flag in option.opts)
    yield from (f"executable {name}" for name in re.findall(r'f"(\w+) = ', (ROOT / "setup.py").read_text()))
    yield from (f"column {field.name}" for field in dataclasses.fields(Row))
    yield from (f"bundle {folder.name}" for folder in SHIPPED.iterdir())


def ros():
    yield from (f"topic ~/{topic} {kind}" for topic, kind in Topics(load_bundle("road").manifest).types().items())
    for node, schema in (("perception", Parameters), ("fusion", FusionParameters), ("planner", PlannerParameters)):
        yield from (f"parameter {node} {name}" for name in schema.model_fields)
    for path in ROOT.glob("launch/*.xml"):
        for argument in ElementTree.parse(path).findall("arg"):
            yield f"launch {path.name} {argument.get('name')}"
    for path in ROOT.glob("interfaces/bnn_msgs/msg/*.msg"):
        lines = [" ".join(words) for line in path.read_text().splitlines() if (words := line.split("#")[0].split())]
        yield from (f"constant {path.stem} {line}" for line in lines if "=" in line)
        # One line, since a field that is added or moved changes the type on the wire.
        yield f"message {path.stem} {', '.join(line for line in lines if '=' not in line)}"


def surface():
    return {*python(), *commands(), *ros()}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
