"""What programs can depend on, one fact a line. `python -m support.surface`, from test/, prints it."""

import dataclasses
import importlib
import inspect
import re
from xml.etree import ElementTree

import typer

import bnn_perception
from bnn_perception import errors
from bnn_perception.cli.main import app
from bnn_perception.inference import prediction
from bnn_perception.inference.parameters import Parameters
from bnn_perception.messages.topics import Topics
from bnn_perception.model.bundle import SHIPPED, load_bundle
from bnn_perception.replay.table import Row
from bnn_perception.stack.parameters import FusionParameters, PlannerParameters
from support.commands import ROOT


def python():
    yield from (f"python bnn_perception.{name}" for name in bnn_perception.__all__)
    yield from (
        f"python errors.{name}({error.__base__.__name__})"
        for name, error in inspect.getmembers(errors, inspect.isclass)
    )
    yield from (f"python Network({name}=)" for name in bnn_perception.Network.model_fields)
    results = [kind for _, kind in inspect.getmembers(prediction, dataclasses.is_dataclass)]
    for kind in results:
        yield from (f"python {kind.__name__}.{field.name}" for field in dataclasses.fields(kind))
    for kind in (bnn_perception.Perception, bnn_perception.MonteCarlo, *results):
        for name in vars(kind):
            if name[0] != "_" or (name in ("__init__", "__call__") and kind not in results):
                yield f"python {kind.__name__}.{name}"
                if inspect.isroutine(member := getattr(kind, name)):
                    yield from (f"python {kind.__name__}.{name}({argument})" for argument in _arguments(member))


def decision():
    """The docs show `bnn_perception.decision`, so every name that its released modules define is public."""
    for module in ("bicycle", "evidence", "fusion", "grid", "lens", "planner", "poses"):
        loaded = importlib.import_module(f"bnn_perception.decision.{module}")
        constants = " ".join(re.findall(r"(?m)^([A-Z_, ]+) = ", inspect.getsource(loaded))).replace(",", "").split()
        for name, value in vars(loaded).items():
            prefix = f"python decision.{module}.{name}"
            if name[0] == "_" or not (name in constants or getattr(value, "__module__", "").endswith(f".{module}")):
                continue
            yield prefix
            if inspect.isfunction(value):
                yield from (f"{prefix}({argument})" for argument in _arguments(value))
            elif hasattr(value, "model_fields"):
                yield from (f"{prefix}({field}=)" for field in value.model_fields)
            elif inspect.isclass(value):
                for member in (member for member in vars(value) if member[0] != "_" or member == "__init__"):
                    yield f"{prefix}.{member}"
                    if inspect.isroutine(method := getattr(value, member)):
                        yield from (f"{prefix}.{member}({argument})" for argument in _arguments(method))


def _arguments(function):
    for place, argument in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        where = "" if argument.kind == argument.KEYWORD_ONLY else f"{place}: "
        yield f"{where}{argument.replace(annotation=argument.empty)}"


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"command bnn {name} {flag}={option.default}" for option in command.params for flag in option.opts)
    yield from (f"executable {name}" for name in re.findall(r'f"(\w+) = ', (ROOT / "setup.py").read_text()))
    yield from (f"column {field.name}" for field in dataclasses.fields(Row))
    yield from (f"bundle {folder.name}" for folder in SHIPPED.iterdir())


def ros():
    yield from (f"topic ~/{topic} {kind}" for topic, kind in Topics(load_bundle("road").manifest).types().items())
    for node, schema in (("perception", Parameters), ("fusion", FusionParameters), ("planner", PlannerParameters)):
        yield from (f"parameter {node} {name}={value}" for name, value in schema().model_dump().items())
    for path in ROOT.glob("launch/*.xml"):
        for argument in ElementTree.parse(path).findall("arg"):
            yield f"launch {path.name} {argument.get('name')}:={argument.get('default')}"
    for path in ROOT.glob("interfaces/bnn_msgs/msg/*.msg"):
        lines = [" ".join(words) for line in path.read_text().splitlines() if (words := line.split("#")[0].split())]
        yield from (f"constant {path.stem} {line}" for line in lines if "=" in line)
        # One line, since a field that is added or moved changes the type on the wire.
        yield f"message {path.stem} {', '.join(line for line in lines if '=' not in line)}"


def surface():
    return {*python(), *decision(), *commands(), *ros()}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
