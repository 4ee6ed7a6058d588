"""The four methods on CamVid, Udacity and the out-of-distribution sets.

All start from one head trained with dropout, and refit its sampled layers. Each gets three settings, of which the
validation split's log probability picks one. Only that one meets the test sets.
"""

import copy
import functools
import statistics
import tempfile
import time
from pathlib import Path

import torch

from bnn_perception.datasets.clips import labelled_clips, steered_clips
from bnn_perception.datasets.entries import LabelledFolder, SteeredFolder
from bnn_perception.datasets.labels import Legend
from bnn_perception.heads.reduction import reduce_with_torch
from bnn_perception.inference.prediction import Steering
from bnn_perception.metrics.histogram import merged
from bnn_perception.metrics.ood import accumulate_anomalies, accumulate_frame, ood_scores
from bnn_perception.metrics.segmentation import ScoredPixels, accumulate_pixels, pixel_scores
from bnn_perception.metrics.steering import accumulate_angle, angle_scores
from bnn_perception.model.bundle import load_bundle
from bnn_perception.sources.folder import IMAGE_SUFFIXES, list_files, read_image
from bnn_perception.training import examples
from bnn_perception.training.config import PosteriorConfig, read_config
from bnn_perception.training.features import FeatureCache, default_cache, load_features
from bnn_perception.training.optimise import Stage
from bnn_perception.training.plan import make_plan
from bnn_perception.training.segmentation import fit_segmentation
from bnn_perception.training.start import Origin
from bnn_perception.training.steering import fit_steering, steering_spec
from bnn_perception.uncertainty.regression import regression_measures

SAMPLES = 32
CHAINS = {"warm_up": 50, "draws": 128, "tree_depth": 5}
SETTINGS = {
    "mc_dropout": {f"rate {rate:g}": {"dropout": rate} for rate in (0.1, 0.3, 0.5)},
    **{
        method: {
            f"l = {scale:g}": {"posterior": PosteriorConfig(length_scale=scale, **CHAINS)} for scale in (1.0, 3.0, 10.0)
        }
        for method in ("ensemble", "variational", "hmc")
    },
}


def timed(fit, config):
    with tempfile.TemporaryDirectory() as scratch:  # No checkpoint to resume from.
        start = time.process_time()
        _, head, figures = fit(config, Stage(Path(scratch)))
        return head, figures, time.process_time() - start


def tuned(fit, base, method, task, quick):
    runs = {}
    for label, change in list(SETTINGS[method].items())[slice(1, 2) if quick else slice(None)]:
        config = base.model_copy(update={"method": method, "steps": 0, **change})
        runs[label] = config, *timed(fit, config)
        print(f"  tried {method}, {label}:", ", ".join(f"{k} {v:.4g}" for k, v in runs[label][2].items()), flush=True)
    label = max(runs, key=lambda label: runs[label][2][f"{task}_val_log_probability"])
    return f"{method}, {label}", *runs[label]


def latency(run):
    times = []
    for _ in range(20):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def auroc(familiar, strange):
    accumulators = [
        accumulate_frame({"m": v}, out=out) for out, values in ((False, familiar), (True, strange)) for v in values
    ]
    return ood_scores(merged(accumulators))["m.auroc"]


def show(label, **cells):
    print(f"{label}:", ", ".join(f"{name} {value:.4g}" for name, value in cells.items()), flush=True)


def compare_segmentation(data, config, road, cache, fog, quick):
    task, plan = config.segmentation, make_plan(config.model_copy(update={"steering": None}))
    train, val = examples.labelled(plan.train, cache, mirror=True), examples.labelled(plan.val, cache, mirror=False)
    (test,) = labelled_clips(
        [LabelledFolder(images=data / "camvid/test", labels=data / "camvid/testannot")], task.classes, task.void
    )
    anomalies = list_files(data / "road_anomaly/frames", IMAGE_SUFFIXES)

    def fit(config, stage):
        return fit_segmentation(train, val, config, road.manifest.trunk, stage, Origin.of(road, keep=0))

    def judge(label, head, **more):
        judge_as_it_is(f"{label}, distance term on", head, **more)
        head = copy.deepcopy(head)
        head.distance_term = None
        judge_as_it_is(f"{label}, distance term off", head)

    def judge_as_it_is(label, head, **more):
        networks = head.draw(0, SAMPLES)

        def inputs(rgb):
            return load_features(cache.add(rgb))[None], cache.network_input(rgb)[None]

        def run(features, image):
            measures = reduce_with_torch(*head.sample(features, image, networks).at_temperature())
            return torch.cat([measures.probabilities[0], *measures[1:]]).numpy()

        pixels, strange, clear = {}, {}, []
        for frame, labels in zip(test.frames(), test.truths, strict=True):
            maps = run(*inputs(frame.decode()))
            pixels = merged([pixels, accumulate_pixels(ScoredPixels.of(maps[:-3], labels()), {"entropy": maps[-3]})])
            clear.append(maps[-2].mean())
        for path in anomalies:
            mask = Legend({2: 1}, otherwise=0).read(path.with_suffix(".labels") / "labels_semantic.png")
            strange = merged([strange, accumulate_anomalies({"m": run(*inputs(read_image(path)))[-2]}, mask)])
        scores = pixel_scores(pixels, [entry.name for entry in task.classes])
        show(
            label,
            **{name: scores[name] for name in ("miou", "log_probability", "ece", "errors.entropy.ause")},
            fog_auroc=auroc(clear, [run(*inputs(rgb))[-2].mean() for rgb in fog]),
            anomaly_ap=ood_scores(strange)["m.ap"],
            anomaly_fpr95=ood_scores(strange)["m.fpr95"],
            ms=latency(functools.partial(run, *inputs(frame.decode()))),
            **more,
        )

    judge("mc_dropout, end to end (road)", road.segmentation)
    for method in SETTINGS:
        label, _, head, _, seconds = tuned(fit, task, method, "segmentation", quick)
        judge(label, head, seconds=seconds)


def compare_steering(data, config, road, cache, fog, quick):
    def drive(split, every):
        folder = data / "udacity" / split
        return SteeredFolder(images=folder / "center", log=folder / "steering.csv", ratio=14.8, every=every)

    # `road` has seen the validation frames, so steering starts from a head of its own.
    task = config.steering.model_copy(update={"drives": [drive("train", 4)], "val": [drive("val", 4)]})
    plan = make_plan(config.model_copy(update={"segmentation": None, "steering": task}))
    spec = steering_spec(task, road.manifest.trunk)
    frames = examples.steered(plan.steered, cache, spec, mirror=True)
    test = examples.steered(steered_clips([drive("test", 1)]), cache, spec, mirror=False)
    foggy = torch.cat([road.steering.pool(load_features(cache.add(rgb))[None]) for rgb in fog])

    def fit(config, stage, start=None):
        spec = steering_spec(config, road.manifest.trunk)
        return fit_steering(frames, plan.steering_splits, spec, config, stage, start)

    def judge(label, head, **more):
        networks, pooled = head.draw(0, SAMPLES), test.pooled[:, 0].float()
        means, variances = head.sample(pooled, networks)
        measures = torch.stack(regression_measures(means, variances))
        accumulators = []
        for n, truth in enumerate(test.angles[:, 0].tolist()):
            mean, aleatoric, epistemic = measures[:, n].tolist()
            steering = Steering(mean, aleatoric, epistemic, means[:, n].numpy(), variances[:, n].numpy())
            accumulators.append(accumulate_angle(steering, truth, {}, large_error=0.01))
        scores = angle_scores(merged(accumulators))
        show(
            f"{label}, linear layer {'on' if head.spread else 'off'}",
            **{name: scores[name] for name in ("rmse", "log_probability", "coverage_90", "auce")},
            fog_auroc=auroc(measures[2].tolist(), regression_measures(*head.sample(foggy, networks))[2].tolist()),
            ms=latency(lambda: head.sample(pooled[:1], networks)),
            **more,
        )

    without = {"linear_spread": False}
    first, _, seconds = timed(fit, task)
    judge("mc_dropout, end to end", first, seconds=seconds)
    judge("mc_dropout, end to end", timed(fit, task.model_copy(update=without))[0])
    refit = functools.partial(fit, start=first)
    for method in SETTINGS:
        label, chosen, head, _, seconds = tuned(refit, task, method, "steering", quick)
        judge(label, head, seconds=seconds)
        judge(label, timed(refit, chosen.model_copy(update=without))[0])


def compare(data, only, quick):
    torch.set_num_threads(1)  # Times are of the CPU, so the two tasks can run side by side.
    config, road = read_config(Path(__file__).parent.parent / "config/training/road.yaml", data), load_bundle("road")
    cache = FeatureCache(road.load_backbone(), road.manifest.trunk, default_cache())
    fog = [read_image(path) for path in list_files(data / "dawn_fog", IMAGE_SUFFIXES)]
    for task, part in (("steering", compare_steering), ("segmentation", compare_segmentation)):
        if only in (None, task):
            part(data, config, road, cache, fog, quick)
