from bnn_perception.evaluation.shard import Blocks
from bnn_perception.evaluation.suite import FrameGroup
from bnn_perception.metrics.histogram import Histogram


def test_a_long_drive_has_few_blocks_and_loses_no_frame():
    blocks = Blocks(10)
    for second in range(5000):
        blocks.add(FrameGroup("in", ()), second, {"mean": {"x": Histogram.single(1, second)}}, frames=1, seconds=1)
    assert [block.frames for block, _ in blocks] == [320] * 15 + [200]
    assert sum(accumulators["mean"]["x"].totals()[1] for _, accumulators in blocks) == sum(range(5000))
