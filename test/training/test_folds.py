import pytest

from bnn_perception.errors import InputError
from bnn_perception.training.blocks import time_folds


def seconds(count):
    return [second * 10**9 for second in range(count)]


def test_a_fold_is_an_unbroken_run_of_blocks():
    assert time_folds([seconds(12)], folds=3, block_seconds=2).tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_short_drives_are_held_out_whole_and_in_turn():
    assert time_folds([seconds(2)] * 4, folds=3, block_seconds=10).tolist() == [0, 0, 1, 1, 2, 2, 0, 0]


def test_one_block_cannot_be_cross_validated():
    with pytest.raises(InputError, match="only one"):
        time_folds([seconds(5)], folds=3, block_seconds=10)
