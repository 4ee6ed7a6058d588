import copy
import warnings

import pytest
import scipy.stats
import torch
import transformers
from torch import nn
from torch.nn import functional

from bnn_perception import MonteCarlo
from bnn_perception.errors import ConfigError
from bnn_perception.examples.pilotnet import PilotNet
from bnn_perception.examples.segnet import SegNet

pytestmark = pytest.mark.filterwarnings("error")


class Net(nn.Module):
    """`steps` is the rest of its forward pass, from the backbone's output."""

    def __init__(self, steps):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8))
        self.skip, self.head, self.drop = nn.Linear(8, 8), nn.Linear(8, 8), nn.Dropout(0.5, inplace=True)
        self.gain = nn.Parameter(torch.rand(8))
        self.attention = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        self.steps = steps

    def forward(self, x, scale=1.0):
        self.last = self.trunk(x)
        return self.steps(self, self.last * scale)


def naive(module, samples, *args, **kwargs):
    module = copy.deepcopy(module).train()
    for layer in module.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.eval()
    with torch.no_grad():
        return torch.stack([module(*args, **kwargs) for _ in range(samples)])


def calls_of(layer):
    calls = []
    layer.register_forward_hook(lambda *_: calls.append(None))
    return calls


TRACEABLE = {
    "in place": lambda net, h: net.head(net.drop(h)),
    "functional": lambda net, h: net.head(functional.dropout(h, 0.3, training=net.training)) * net.gain,
    "torch.dropout": lambda net, h: net.head(torch.dropout(h, 0.3, net.training)),
    "late skip": lambda net, h: net.head(functional.dropout(h)) + net.skip(h) + torch.ones(8),
    "shapes": lambda net, h: functional.dropout(h.flatten()).view(h.shape).mean(dim=0),
    "attention": lambda net, h: net.attention(h[None]),
}
UNTRACEABLE = {
    "branch": lambda net, h: functional.dropout(h, training=net.training) if h.sum() < 1e9 else h,
    "side effect": lambda net, h: (h.add_(functional.dropout(h)), net.head(h))[1],
}


@pytest.mark.parametrize("steps", TRACEABLE.values(), ids=TRACEABLE)
def test_it_gives_the_naive_loops_samples_and_runs_the_rest_once(steps):
    net, x = Net(steps), torch.randn(3, 4)
    torch.manual_seed(7)
    expected = naive(net, 5, x, scale=2.0)
    sampler, backbone, skip = MonteCarlo(net, samples=5, seed=7), calls_of(net.trunk[0]), calls_of(net.skip)
    torch.testing.assert_close(sampler(x, scale=2.0), expected)
    backbone.clear(), skip.clear()
    torch.testing.assert_close(sampler(x, scale=2.0), expected)
    assert (len(backbone), len(skip), sampler.fallback) == (1, steps is TRACEABLE["late skip"], "")
    torch.manual_seed(7)
    torch.testing.assert_close(MonteCarlo(net, samples=5)(x, scale=2.0), expected)
    assert not torch.allclose(sampler(x, scale=3.0), expected)


@pytest.mark.parametrize("steps", UNTRACEABLE.values(), ids=UNTRACEABLE)
def test_where_it_cannot_trace_it_loops_and_says_so(steps):
    net, x = Net(steps), torch.randn(3, 4)
    torch.manual_seed(7)
    expected, sampler = naive(net, 5, x), MonteCarlo(net, samples=5, seed=7)
    with pytest.warns(UserWarning, match="runs for every sample"):
        torch.testing.assert_close(sampler(x), expected)
    assert "cannot be traced" in sampler.fallback


def test_the_module_its_input_and_the_random_stream_are_left_as_they_were():
    net, x = nn.Sequential(nn.Dropout(inplace=True), Net(TRACEABLE["late skip"])), torch.ones(3, 4)
    net[1].head.eval()
    state, modes, stream = copy.deepcopy(net.state_dict()), [m.training for m in net.modules()], torch.get_rng_state()
    sampler = MonteCarlo(net, samples=3, seed=0)
    sampler(x)
    with pytest.raises(RuntimeError):
        sampler(torch.ones(3, 5))
    torch.testing.assert_close(net.state_dict(), state, rtol=0, atol=0)
    assert [m.training for m in net.modules()] == modes
    assert isinstance(net[1].last, torch.Tensor)
    assert torch.equal(torch.get_rng_state(), stream)
    assert (x == 1).all()


def test_outputs_keep_their_structure():
    out = MonteCarlo(Net(lambda net, h: {"a": functional.dropout(h), "b": (h, None)}), samples=5)(torch.randn(3, 4))
    assert (out["a"].shape, out["b"][0].shape, out["b"][1]) == ((5, 3, 8), (5, 3, 8), None)


@pytest.mark.parametrize(
    "steps",
    [
        lambda net, h: h,
        lambda net, h: functional.dropout(h, 0.0),
        lambda net, h: functional.dropout(h, 1.0),
        lambda net, h: (functional.dropout(h), h)[1],
        lambda net, h: functional.dropout(h) if net.training else h,
    ],
)
def test_a_network_whose_samples_cannot_differ_is_refused(steps):
    with pytest.raises(ConfigError, match="cannot differ"):
        MonteCarlo(Net(steps))(torch.randn(3, 4))


@pytest.mark.parametrize(
    "compiled",
    [
        lambda module, x: torch.jit.trace(module, x),
        lambda module, x: torch.jit.freeze(torch.jit.script(module)),
        lambda module, x: torch.export.export(module, (x,)).module(),
    ],
    ids=["traced", "frozen", "exported"],
)
def test_a_network_whose_dropout_is_compiled_away_is_refused(compiled):
    x = torch.randn(3, 4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = compiled(nn.Sequential(nn.Dropout(), nn.Linear(4, 2)).eval(), x)
        with pytest.raises(ConfigError, match="cannot differ"):
            MonteCarlo(module)(x)


def test_a_first_input_of_zeros_is_no_reason_to_refuse():
    assert MonteCarlo(nn.Dropout(), samples=2)(torch.zeros(3)).shape == (2, 3)


@pytest.mark.parametrize(
    ("build", "size"),
    [(lambda: PilotNet(2), (66, 200)), (lambda: PilotNet(41), (66, 200)), (lambda: SegNet(3), (16, 16))],
    ids=["regression", "binned", "segnet"],
)
def test_the_examples_are_distributed_as_in_the_naive_loop(build, size):
    torch.manual_seed(0)
    module, x = build(), torch.randn(1, 3, *size)
    expected, sampler = naive(module, 300, x).flatten(1), MonteCarlo(module, samples=300)
    first = calls_of(next(layer for layer in module.modules() if isinstance(layer, nn.Conv2d)))
    sampled = sampler(x).flatten(1)
    assert len(first) < 10
    for values, reference in [(sampled[:, -1], expected[:, -1]), (sampled.sum(dim=1), expected.sum(dim=1))]:
        assert scipy.stats.ks_2samp(values, reference).pvalue > 0.001
    assert sampled.var(dim=0).mean() == pytest.approx(expected.var(dim=0).mean(), rel=0.25)


@pytest.mark.parametrize("output", ["plain", 1])
def test_dropout_that_reaches_only_another_output_is_refused_and_points_to_adoption(output):
    net = Net(lambda net, h: {"aux": functional.dropout(h), "plain": net.head(h)})
    assert MonteCarlo(net, samples=2, output="aux")(torch.randn(3, 4)).shape == (2, 3, 8)
    with pytest.raises(ConfigError, match=r"cannot differ.*bnn adopt"):
        MonteCarlo(net, output=output)(torch.randn(3, 4))


@pytest.mark.parametrize("kind", ["attention_probs_dropout_prob", "drop_path_rate"])
def test_attention_dropout_and_stochastic_depth_of_transformers_are_sampled(kind):
    shape = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8}
    config = transformers.SegformerConfig(**shape | {"classifier_dropout_prob": 0.0, "drop_path_rate": 0.0, kind: 0.5})
    sampler = MonteCarlo(transformers.SegformerForSemanticSegmentation(config), samples=8, seed=0)
    with pytest.warns(UserWarning, match="cannot be traced"):
        logits = sampler(torch.randn(1, 3, 64, 64)).logits
    assert (logits.shape[0], bool((logits != logits[0]).any()), sampler.unsampled) == (8, True, "")


def test_a_traced_module_keeps_the_type_of_its_output():
    class Wrapped(torch.nn.Module):
        def forward(self, x):
            return transformers.modeling_outputs.SemanticSegmenterOutput(logits=functional.dropout(x.exp()))

    sampler = MonteCarlo(Wrapped(), samples=8)
    assert sampler(torch.ones(3, 4)).logits.shape == (8, 3, 4)
    assert sampler.fallback == ""


def test_a_layer_that_cannot_be_sampled_is_named():
    net = Net(lambda net, h: net.drop(functional.dropout(h)) if net.training else functional.dropout(h))
    with pytest.warns(UserWarning, match="not sampled: drop"):
        MonteCarlo(net)(torch.randn(3, 4))
