import pytest

from bnn_perception.metrics.table import METRICS, metric


def test_every_score_has_words_and_a_place_of_its_own():
    texts = {each.words for each in METRICS.values()}
    assert len(texts) == len(METRICS)
    assert not [text for text in texts if "_" in text or "." in text]
    places = [(each.table, each.row, each.column) for each in METRICS.values() if each.table]
    assert len(set(places)) == len(places)


@pytest.mark.parametrize("name", ["segmentation.mIoU", "steering.iou.car", "segmentation.iou.", "mine.ece"])
def test_an_unknown_score_is_an_error(name):
    with pytest.raises(ValueError, match="there is no score"):
        metric(name)


def test_a_class_may_be_named_like_a_score():
    iou = metric("segmentation.iou.rmse")
    assert iou.shown(0.5) == "50.0%"
    assert iou.worsening(-0.1) == 0.1


def test_a_count_of_steps_is_not_a_share():
    assert metric("shifts.unnoticed.expected_error").shown(3) == "3"
