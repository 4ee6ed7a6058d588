import numpy as np
import PIL.Image
import pytest

from bnn_perception.datasets.labels import VOID, Legend
from bnn_perception.errors import InputError
from bnn_perception.sources.folder import read_image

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


@pytest.mark.parametrize("palette", [[*PALETTE, (0, 0, 0)], [(value,) * 3 for value in range(4)]])
def test_a_palette_that_an_optimiser_renumbered_gives_the_same_labels(tmp_path, palette):
    image = PIL.Image.fromarray(3 - VALUES)
    image.putpalette([channel for colour in reversed(palette) for channel in colour])
    assert read(image, tmp_path) == [[0, 1], [2, VOID]]


@pytest.mark.parametrize("second", [(128, 0, 0), (255, 255, 255), PALETTE[2]])
def test_a_palette_that_is_only_for_show_leaves_the_indices(tmp_path, second):
    image = PIL.Image.fromarray(VALUES[:1])
    image.putpalette([0, 0, 0, *second])
    assert read(image, tmp_path, void=[255]) == [[0, 1]]


def test_labels_are_turned_upright_as_their_frame_is(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 3
    PIL.Image.fromarray(VALUES).save(path := tmp_path / "labels.png", exif=exif)
    assert (
        Legend({n: n for n in range(4)}).read(path).tolist() == read_image(path)[:, :, 0].tolist() == [[3, 2], [1, 0]]
    )


@pytest.mark.parametrize("value", [1.5, np.nan])
def test_labels_that_are_not_whole_numbers_are_refused(tmp_path, value):
    PIL.Image.new("F", (2, 2), value).save(tmp_path / "labels.tif")
    with pytest.raises(InputError, match=r"labels\.tif.*not whole numbers"):
        Legend.of(PALETTE, []).read(tmp_path / "labels.tif")


@pytest.mark.parametrize("data", [b"", b"P5 x 2 255 ", b"P5 2 2 255 \0", b"P2 1 1 255 x"])
def test_a_damaged_file_is_named(tmp_path, data):
    (tmp_path / "labels.pgm").write_bytes(data)
    with pytest.raises(InputError, match=r"labels\.pgm cannot be read"):
        Legend.of(PALETTE, []).read(tmp_path / "labels.pgm")


def test_an_unknown_value_or_colour_is_named(tmp_path):
    with pytest.raises(InputError, match="the label 3,"):
        read(PIL.Image.fromarray(VALUES), tmp_path, void=[])
    with pytest.raises(InputError, match=r"the label \(1, 2, 3\)"):
        read(PIL.Image.new("RGB", (2, 2), (1, 2, 3)), tmp_path)
