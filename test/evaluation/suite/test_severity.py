from bnn_perception.evaluation.suite.severity import unnoticed


def test_only_a_fall_in_accuracy_without_a_rise_in_doubt_is_counted():
    pairs = [(0.7, 0.01), (0.71, 0.009), (0.6, 0.02), (0.5, 0.02), (0.4, 0.015), (0.3, 0.03)]
    steps = [
        {"severity": severity, "scores": {"segmentation.miou": {"value": miou}, "mean.entropy": {"value": entropy}}}
        for severity, (miou, entropy) in enumerate(pairs)
    ]
    assert unnoticed({"fog": steps}) == {"entropy": (["fog 3", "fog 4"], 4)}
