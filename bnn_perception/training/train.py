"""`bnn train`: from a config to a bundle."""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from bnn_perception import __version__
from bnn_perception.datasets.clips import Clip
from bnn_perception.datasets.labels import PixelReader
from bnn_perception.heads.reduction import mean_probabilities
from bnn_perception.heads.segmentation import SegmentationHead
from bnn_perception.metrics.histogram import Accumulator, merged
from bnn_perception.metrics.segmentation import ScoredFrame, merged_probabilities, pixel_scores
from bnn_perception.model.bundle import Bundle, load_bundle, write_bundle
from bnn_perception.model.manifest import BackboneSpec, Manifest
from bnn_perception.ood.novelty import NoveltyDetector
from bnn_perception.posterior.hmc import require_pyro
from bnn_perception.progress import track
from bnn_perception.runtime.runtimes import choose_device
from bnn_perception.staging import new_folder
from bnn_perception.training import examples
from bnn_perception.training.calibration import AlarmSettings, FrameFeatures, calibrate_alarm
from bnn_perception.training.config import TrainingConfig
from bnn_perception.training.distil import Teacher, as_student, distil_backbone, taught_clips
from bnn_perception.training.features import FeatureCache, default_cache, load_features, measured_backbone
from bnn_perception.training.held_out import Examples, familiar_errors, held_out_risk
from bnn_perception.training.optimise import Stage, draw_curves
from bnn_perception.training.plan import Plan, make_plan
from bnn_perception.training.segmentation import fit_segmentation
from bnn_perception.training.start import BEFORE, Origin, inherit, load_start
from bnn_perception.training.steering import fit_steering, steering_spec
from bnn_perception.training.temperature import SAMPLES


def train_bundle(
    config: TrainingConfig,
    out: Path,
    *,
    cache: Path | None = None,
    msg_path: Sequence[Path] = (),
    device: str = "auto",
    warn: Callable[[str], None] = lambda text: None,
) -> Manifest:
    """`device` runs a frozen backbone or a teacher. Whatever is trained, is trained on the CPU."""
    if any(head and head.method == "hmc" for head in (config.segmentation, config.steering)):
        require_pyro()
    start = load_start(config.start_from) if config.start_from else None
    teacher = Teacher(load_bundle(config.distil.teacher), device) if config.distil else None
    config = inherit(config, start) if start else as_student(config, teacher) if teacher else config
    root = Stage((cache := cache or default_cache()) / "checkpoints")
    with (
        new_folder(out, cache=cache) as folder,
        tempfile.TemporaryDirectory() as scratch,
        torch.random.fork_rng(devices=[]),
    ):
        plan = make_plan(config, msg_path, lambda settings: taught_clips(teacher, settings, config.seed))
        for warning in plan.warnings:
            warn(warning)
        if teacher and config.distil:
            home: Path | None = Path(scratch)
            stage = root.within("", "distil", config.seed)
            backbone, spec, origin = distil_backbone(config, config.distil, teacher, stage, Path(scratch, "trunk"))
        else:
            backbone, spec = measured_backbone(start or config.trunk)
            home, origin = (start.folder, Origin.of(start, config.keep)) if start else (None, None)
        features = FeatureCache(backbone.to(choose_device(device)), spec, cache)
        stage = root.within("", f"{spec.weights} {spec.layers}", config.seed, __version__, torch.__version__)
        bundle = dataclasses.replace(_fit_bundle(config, plan, spec, features, stage, start, origin, warn), folder=home)
        figures = bundle.manifest.training | _side_by_side(bundle, start, plan, features)
        bundle = dataclasses.replace(bundle, manifest=bundle.manifest.model_copy(update={"training": figures}))
        if stage.curves:
            draw_curves(stage.curves, folder / "curves.png")
        write_bundle(bundle, folder, packed=bundle.packed)
    return bundle.manifest


def _fit_bundle(
    config: TrainingConfig,
    plan: Plan,
    backbone: BackboneSpec,
    cache: FeatureCache,
    stage: Stage,
    start: Bundle | None,
    origin: Origin | None,
    warn: Callable[[str], None],
) -> Bundle:
    # A task that the config leaves out stays as it is in the bundle that training starts from.
    segmentation, segmentation_head = (start.manifest.segmentation, start.segmentation) if start else (None, None)
    steering, steering_head = (start.manifest.steering, start.steering) if start else (None, None)
    risk, held_out, errors = start.manifest.risk if start else None, None, None
    figures: dict[str, float] = {}
    if task := config.segmentation:
        train = examples.labelled(plan.train, cache, mirror=task.mirror, zooms=task.zooms, seed=config.seed)
        val = examples.labelled(plan.val, cache, mirror=False)
        segmentation, segmentation_head, figures = fit_segmentation(train, val, task, backbone, stage, origin)

        def fit_another(seen: Examples, label: str) -> SegmentationHead:
            return fit_segmentation(seen, val, task, backbone, stage.within(label), origin)[1]

        held_out = held_out_risk(segmentation_head, train, val, plan.risk, task, fit_another) if plan.risk else None
        if held_out:
            risk, errors = familiar_errors(held_out, segmentation_head, plan, config, cache, risk)
        else:
            risk = None
    if config.steering:
        steering = steering_spec(config.steering, backbone)
        data = examples.steered(plan.steered, cache, steering, mirror=config.steering.mirror)
        steering, steering_head, more = fit_steering(
            data, plan.steering_splits, steering, config.steering, stage, steering_head, keep=config.keep
        )
        figures |= more
    channels, old = backbone.channels[-1], NoveltyDetector(start.manifest.novelty, start.novelty) if start else None
    familiar = FrameFeatures(examples.unlabelled(plan.familiar, cache), plan.familiar_folds, channels)
    labelled: FrameFeatures | NoveltyDetector | None = old if risk and not held_out else None
    if held_out and plan.risk and plan.risk.split.has_bound:
        labelled = FrameFeatures([example.features for example in held_out.frames], plan.risk.split.blocks, channels)
    limit_rate = config.segmentation.risk.false_alarm_rate if config.segmentation else None
    settings = AlarmSettings(**config.novelty.model_dump(), has_limit=bool(risk), own_limit_rate=limit_rate)
    stage.within("novelty").seed()
    detector, risk = calibrate_alarm(
        familiar, settings, risk, errors, labelled=labelled, warn=warn, known=old if config.keep else None
    )
    manifest = Manifest(
        **config.model_dump(include={"name", "licence", "trained_on"}),
        trunk=backbone,
        segmentation=segmentation,
        steering=steering,
        novelty=detector.spec,
        risk=risk,
        training=figures,
    )
    return Bundle(manifest, segmentation_head, steering_head, detector.reference)


def _side_by_side(bundle: Bundle, start: Bundle | None, plan: Plan, cache: FeatureCache) -> dict[str, float]:
    if not start or not bundle.manifest.segmentation:
        return {}
    names = [entry.name for entry in bundle.manifest.segmentation.classes]
    return {
        f"{prefix}{key}_{name}": value
        for key, clips in (("new_footage", plan.val), ("old_footage", plan.old_val))
        for prefix, scored in ((BEFORE, start), ("", bundle))
        for name, value in (labelled_scores(scored, clips, names, cache) if clips else {}).items()
    }


def labelled_scores(
    bundle: Bundle, clips: Sequence[Clip[PixelReader]], names: Sequence[str], cache: FeatureCache
) -> dict[str, float]:
    """The labels are indices into `names`. The bundle's classes are matched to those by name."""
    head, spec, risk = bundle.segmentation, bundle.manifest.segmentation, bundle.manifest.risk
    if not head or not spec:
        return {}
    known = [entry.name for entry in spec.classes]
    detector, networks = NoveltyDetector(bundle.manifest.novelty, bundle.novelty), head.draw(0, SAMPLES)
    shown, reads = examples.labelled(clips, cache, mirror=False), (read for clip in clips for read in clip.truths)
    accumulator: Accumulator = {}
    flagged = []
    for example, read in zip(track(shown, f"scoring {bundle.manifest.name}"), reads, strict=True):
        found = mean_probabilities(example.sampled(head, networks), risk.temperature if risk else 1)
        matched = np.stack([found[known.index(name)] if name in known else 0 * found[0] for name in names])
        accumulator = merged(
            [accumulator, ScoredFrame.of(merged_probabilities(matched, example.merged), read(), {}).accumulator]
        )
        counted = torch.ones(1, *found.shape[1:])
        flagged.append(bool(detector.measures(load_features(example.features)[None], counted)["ood_flagged"]))
    scores = pixel_scores(accumulator, names)
    return {name: scores[name] for name in ("miou", "ece") if name in scores} | {"flagged": float(np.mean(flagged))}
