import scipy.stats
import torch

from bnn_perception.posterior.dropout import DropoutPerceptron


def perceptron():
    torch.manual_seed(0)
    return DropoutPerceptron([24, 16, 2], rate=0.3, stream=0)


def test_folded_masks_are_distributed_as_torch_dropout():
    network, features = perceptron(), torch.randn(24, 1)
    folded = network.draw(0, 3000)(features)[:, 0, 0]
    naive = network.train()(features.expand(3000, 24, 1))[:, 0, 0].detach()
    assert folded.std() > 0.01
    assert scipy.stats.ks_2samp(folded, naive).pvalue > 0.01


def test_a_sample_depends_only_on_the_seed_and_its_index():
    network, features = perceptron(), torch.randn(24, 5)
    torch.testing.assert_close(network.draw(3, 4)(features), network.draw(3, 9)(features)[:4])
    assert not torch.allclose(network.draw(3, 4)(features), network.draw(4, 4)(features))


def test_a_sample_is_one_network_for_every_pixel():
    outputs = perceptron().draw(0, 8)(torch.randn(24, 1).expand(24, 6))
    torch.testing.assert_close(outputs, outputs[:, :, :1].expand_as(outputs))
