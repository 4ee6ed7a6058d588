import numpy as np
import PIL.Image
import pytest

from bnn_perception.errors import InputError
from bnn_perception.sources.labels import VOID, Legend

PALETTE = [(70, 130, 180), (128, 128, 128), (128, 64, 128)]
VALUES = np.array([[0, 1], [2, 3]], np.uint8)


def read(image, folder, void=(3, (0, 0, 0))):
    image.save(folder / "labels.png")
    return Legend.of(PALETTE, void).read(folder / "labels.png").tolist()


@pytest.mark.parametrize("form", ["L", "I;16", "LA", "RGB", "palette", "colours", "colours with alpha"])
def test_every_form_gives_the_same_labels(tmp_path, form):
    image = PIL.Image.fromarray(VALUES)
    if form.islower():
        image.putpalette([channel for colour in [*PALETTE, (0, 0, 0)] for channel in colour])
    mode = {"palette": "P", "colours": "RGB", "colours with alpha": "RGBA"}.get(form, form)
    assert read(image.convert(mode), tmp_path) == [[0, 1], [2, VOID]]


def test_an_unknown_value_or_colour_is_named(tmp_path):
    with pytest.raises(InputError, match="the label 3,"):
        read(PIL.Image.fromarray(VALUES), tmp_path, void=[])
    with pytest.raises(InputError, match=r"the label \(1, 2, 3\)"):
        read(PIL.Image.new("RGB", (2, 2), (1, 2, 3)), tmp_path)
