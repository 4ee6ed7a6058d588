import numpy as np
import pytest

from bnn_perception.datasets.clips import labelled_clips
from bnn_perception.model.bundle import load_bundle
from bnn_perception.training import examples
from bnn_perception.training.config import read_config
from bnn_perception.training.features import FeatureCache, measured_backbone


@pytest.mark.parametrize("scale", [1, 2])
def test_a_zoom_moves_labels_of_any_size_with_their_picture(scale):
    random = np.random.default_rng(0)
    cells = random.integers(0, 2, (6, 8), np.uint8)
    labels = cells.repeat(20, axis=0).repeat(20, axis=1)
    rgb = np.dstack([200 * labels.repeat(scale, axis=0).repeat(scale, axis=1)] * 3)
    zoomed = [examples._zoomed(rgb[:, ::-1], labels[:, ::-1], random) for _ in range(10)]
    for view, truth in zoomed:
        assert (view.shape, truth.shape) == (rgb.shape, labels.shape)
        assert ((view[::scale, ::scale, 0] > 100) == truth).mean() > 0.96
    assert np.mean([truth != labels[:, ::-1] for _, truth in zoomed]) > 0.2


def test_each_frame_comes_first_among_its_views_and_a_seed_repeats_them(tiny, tiny_data, tmp_path):
    task = read_config(tiny_data[0] / "config.yaml").segmentation
    clips = labelled_clips(task.val, task.classes, task.void)
    cache = FeatureCache(*measured_backbone(load_bundle(tiny)), tmp_path)

    def files(**views):
        return [example.features for example in examples.labelled(clips, cache, **views)]

    zoomed = files(mirror=True, zooms=2)
    assert zoomed[::4] == files(mirror=False)
    assert len(set(zoomed)) == 4 * 20
    assert zoomed == files(mirror=True, zooms=2)
