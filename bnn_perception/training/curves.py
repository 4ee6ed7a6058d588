"""`curves.png`: how the loss fell in each stage of training."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from bnn_perception.training.checkpoints import Curves

_COLUMNS = 3


def draw_curves(stages: Mapping[str, Curves], target: Path) -> None:
    columns, rows = min(_COLUMNS, len(stages)), -(-len(stages) // _COLUMNS)
    figure = Figure(figsize=(4.2 * columns, 2.8 * rows), layout="constrained")
    for place, (label, curves) in enumerate(stages.items(), 1):
        axis = figure.add_subplot(rows, columns, place, xlabel="step", ylabel="loss")
        for name, points in curves.items():
            if points:
                axis.plot(*zip(*points, strict=True), label=name)
        axis.set_title(label, fontsize=10)
        axis.legend(frameon=False)
        axis.grid(alpha=0.25)
    figure.savefig(target, dpi=90)
