"""From a result to its messages, and back."""

import dataclasses

import numpy as np
import pytest

from bnn_perception.ros.common.convert import to_message
from bnn_perception.runtime.loop import FrameLoop
from bnn_perception.runtime.topics import Counts, Topics, result_status
from support.scenes import frame_of, road


@pytest.mark.parametrize(("bound", "reason"), [(1.0, "It is foggy."), (0.5, "")])
def test_the_error_map_comes_back_and_so_does_the_reason_for_a_missing_bound(perception, bound, reason):
    result, topics = FrameLoop(perception).process(frame_of(road())), Topics(perception.manifest)
    risk = dataclasses.replace(result.prediction.risk, error_bound=bound)
    result = dataclasses.replace(result, prediction=dataclasses.replace(result.prediction, risk=risk))
    built = topics.results(result, lambda: result_status(result, Counts(), latency=0), None)
    messages = {topic: to_message(topics.types()[topic], build()) for topic, build in built}
    heard = topics.published_result(messages | {"diagnostics": {"why_no_bound": "It is foggy."}}, road()).prediction
    np.testing.assert_array_equal(
        heard.segmentation.error_probability, result.prediction.segmentation.error_probability
    )
    assert heard.risk.why_no_bound == reason
