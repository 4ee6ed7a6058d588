import pytest
import torch
import transformers

from bnn_perception.errors import BundleError
from bnn_perception.model.backbone import Backbone, format_1_stride


@pytest.mark.parametrize(
    ("camera", "expected"),
    [((96, 128), (96, 128)), ((480, 640), (96, 128)), ((1080, 1920), (80, 152)), ((640, 480), (128, 96))],
)
def test_input_keeps_the_aspect_within_the_budget(tiny_backbone, camera, expected):
    assert Backbone(tiny_backbone, [2]).input_size(*camera, 96 * 128) == expected


@pytest.mark.parametrize("camera", [(1, 1), (1, 9000), (9000, 1), (3, 700)])
def test_any_shape_fits_the_budget(tiny_backbone, camera):
    height, width = Backbone(tiny_backbone, [2]).input_size(*camera, 96 * 128)
    assert min(height, width) >= 8
    assert height * width <= 96 * 128


def test_a_convolutional_backbone_comes_out_on_one_grid(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 16, 24], depths=[1] * 4)
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    features = Backbone(tmp_path, [2, 3, 4])(torch.zeros(1, 3, 64, 96, dtype=torch.uint8))
    assert features.shape == (1, 48, 4, 6)


def test_a_layer_that_is_not_there_is_refused(tiny_backbone):
    with pytest.raises(BundleError, match=r"layers \[7\]"):
        Backbone(tiny_backbone, [7])


def test_the_stride_is_measured_and_is_not_the_patch_size(tmp_path, tiny_backbone):
    config = transformers.ConvNextConfig(patch_size=4, hidden_sizes=[8, 8, 16, 24], depths=[1] * 4)
    config.out_indices = [1, 2, 3, 4]
    transformers.ConvNextBackbone(config).save_pretrained(tmp_path)
    assert [Backbone(tmp_path, layers).stride for layers in ([2, 3, 4], [1], [4])] == [16, 4, 32]
    assert (Backbone(tiny_backbone, [2]).stride, Backbone(tmp_path, [3], 8).stride, format_1_stride(tmp_path)) == (
        8,
        8,
        4,
    )


def test_a_backbone_never_takes_kernels_from_the_hub(tiny_backbone):
    assert not getattr(Backbone(tiny_backbone, [1]).network, "use_kernels", False)  # Early releases have no kernels.
