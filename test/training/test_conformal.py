import math

import numpy as np
import pytest

from bnn_perception.training.blocks import block_quantile, blocks_needed, time_blocks


def test_with_one_frame_in_each_block_it_is_the_usual_split_conformal_quantile():
    scores = np.random.default_rng(0).permutation(25) + 1
    assert block_quantile(scores, range(25), 0.9) == math.ceil(0.9 * 26)


@pytest.mark.parametrize(("confidence", "needed"), [(0.5, 1), (0.8, 4), (0.9, 9), (0.95, 19)])
def test_with_too_few_blocks_there_is_no_bound_however_many_frames(confidence, needed):
    assert blocks_needed(confidence) == needed
    for blocks, is_finite in ((needed, True), (needed - 1, False)):
        quantile = block_quantile(np.arange(50 * blocks), np.arange(50 * blocks) // 50, confidence)
        assert math.isfinite(quantile) == is_finite


def test_it_covers_new_blocks_where_counting_near_copies_as_independent_does_not():
    generator, by_block, by_frame = np.random.default_rng(0), [], []
    for _ in range(2000):
        blocks = np.repeat(np.arange(10), generator.integers(1, 60, 10))
        scores, new = generator.normal(size=10)[blocks] + generator.normal(0, 0.05, len(blocks)), generator.normal()
        by_block.append(new <= block_quantile(scores, blocks, 0.9))
        by_frame.append(new <= block_quantile(scores, range(len(scores)), 0.9))
    assert np.mean(by_block) >= 0.89
    assert np.mean(by_frame) < 0.88


def test_blocks_keep_drives_apart():
    assert time_blocks([[0, 4, 8, 12], [100, 104]], 10).tolist() == [0, 0, 0, 1, 2, 2]
