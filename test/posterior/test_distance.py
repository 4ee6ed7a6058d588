import pytest
import torch

from bnn_perception.posterior.distance import DistanceTerm


@pytest.fixture
def term():
    term = DistanceTerm(channels=6, outputs=3, centres=1, floor=0.2, deviation=4.0, stream=3)
    term.centres[0, 0] = 1
    return term


def at(cosines, length=1.0):
    """Give a row of cells with these cosines to the centre, after two channels that the term does not read."""
    cosines = torch.tensor(cosines)
    features = torch.zeros(1, 8, 1, len(cosines))
    features[0, :2], features[0, 2, 0], features[0, 3, 0] = 9, cosines, (1 - cosines**2).sqrt()
    return length * features


def test_its_deviation_is_zero_near_the_centres_and_grows_to_the_priors(term):
    values = term(at([1.0, 0.81, 0.6, 0.4, 0.0, -0.5], length=7), term.draw(0, 4000))[0, :, :, 0]
    assert not values[:, :, :2].any()
    torch.testing.assert_close(values.std(dim=(0, 1))[2:], torch.tensor([1.0, 2, 4, 4]), rtol=0.03, atol=0)
    assert values.mean(dim=0).abs().max() < 0.2


def test_a_sample_is_one_smooth_function_whatever_else_is_drawn_or_seen(term):
    many = term(at([0.5, 0.501, 0.1]), term.draw(5, 8))
    torch.testing.assert_close(term(at([0.5]), term.draw(5, 3)), many[:, :3, :, :, :1])
    assert (many[..., 0] - many[..., 1]).abs().max() < 0.05
    assert not torch.allclose(term(at([0.5]), term.draw(6, 3)), many[:, :3, :, :, :1])


def test_frames_of_a_batch_are_kept_apart(term):
    frames, networks = [at([0.5, 0.2]), at([0.9, 0.0])], term.draw(0, 4)
    torch.testing.assert_close(term(torch.cat(frames), networks), torch.cat([term(one, networks) for one in frames]))


def test_the_ordinary_pass_gets_nothing(term):
    assert not term(at([0.0, 0.5]), term.point()).any()
