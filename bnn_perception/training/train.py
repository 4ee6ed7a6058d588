"""`bnn train`: from a config to a bundle."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from bnn_perception import __version__
from bnn_perception.backends.kinds import choose_device
from bnn_perception.model.bundle import Bundle, load_bundle, write_bundle
from bnn_perception.model.manifest import Manifest, TrunkSpec
from bnn_perception.model.trunk import Trunk, locate_trunk, trunk_checksum
from bnn_perception.ood.fitting import fit_novelty
from bnn_perception.posterior.hmc import require_pyro
from bnn_perception.staging import new_folder
from bnn_perception.tasks.segmentation import SegmentationHead
from bnn_perception.training import examples
from bnn_perception.training.checkpoints import Stage
from bnn_perception.training.config import TrainingConfig
from bnn_perception.training.curves import draw_curves
from bnn_perception.training.features import FeatureCache, default_cache, load_features
from bnn_perception.training.held_out import Examples, held_out_risk
from bnn_perception.training.plan import Plan, make_plan
from bnn_perception.training.segmentation import fit_segmentation
from bnn_perception.training.start import inherit
from bnn_perception.training.steering import fit_steering, steering_spec


def train_bundle(
    config: TrainingConfig,
    out: Path,
    *,
    cache: Path | None = None,
    msg_path: Sequence[Path] = (),
    device: str = "auto",
    warn: Callable[[str], None] = lambda text: None,
) -> Manifest:
    """`device` runs the trunk; the heads are small, and train on the CPU."""
    if any(head and head.method == "hmc" for head in (config.segmentation, config.steering)):
        require_pyro()
    start = load_bundle(config.start_from) if config.start_from else None
    config, cache = inherit(config, start) if start else config, cache or default_cache()
    with new_folder(out) as folder, torch.random.fork_rng(devices=[]):
        plan = make_plan(config, msg_path)
        for warning in plan.risk.split.warnings if plan.risk else ():
            warn(f"{warning} Add frames to `val`, or set segmentation.risk.folds.")
        trunk_folder = start.trunk_folder() if start else locate_trunk(config.trunk.name)
        trunk = start.load_trunk() if start else Trunk(trunk_folder, config.trunk.layers, config.trunk.stride)
        measured = {"stride": trunk.stride, "sha256": trunk_checksum(trunk_folder), "channels": trunk.channels}
        spec = TrunkSpec(**config.trunk.model_dump() | measured)
        features = FeatureCache(trunk.to(choose_device(device)), spec, cache)
        identity = f"{spec.sha256} {spec.layers}"
        stage = Stage(cache / "checkpoints").within("", identity, config.seed, __version__, torch.__version__)
        bundle = _fit_bundle(config, plan, spec, features, stage, start)
        if stage.curves:
            draw_curves(stage.curves, folder / "curves.png")
        write_bundle(bundle, folder, packed=bundle.packed)
    return bundle.manifest


def _fit_bundle(
    config: TrainingConfig, plan: Plan, trunk: TrunkSpec, cache: FeatureCache, stage: Stage, start: Bundle | None
) -> Bundle:
    # A task that the config leaves out stays as it is in the bundle that training starts from.
    segmentation, segmentation_head = (start.manifest.segmentation, start.segmentation) if start else (None, None)
    steering, steering_head = (start.manifest.steering, start.steering) if start else (None, None)
    risk = start.manifest.risk if start else None
    figures: dict[str, float] = {}
    if (task := config.segmentation) and plan.risk:
        train = examples.labelled(plan.train, cache, mirror=task.mirror)
        val = examples.labelled(plan.val, cache, mirror=False)
        segmentation, segmentation_head, figures = fit_segmentation(train, val, task, trunk, stage, start)

        def fit_another(seen: Examples, label: str) -> SegmentationHead:
            return fit_segmentation(seen, val, task, trunk, stage.within(label), start)[1]

        risk = held_out_risk(segmentation_head, train, val, plan.risk, task, fit_another)
    if config.steering:
        steering = steering_spec(config.steering, trunk)
        data = examples.steered(plan.steered, cache, steering, mirror=config.steering.mirror)
        steering, steering_head, more = fit_steering(
            data, plan.steering_splits, steering, config.steering, stage, steering_head
        )
        figures |= more
    frames = examples.unlabelled(plan.familiar, cache)
    stage.within("novelty").seed()
    detector = fit_novelty(
        lambda index: load_features(frames[index], trunk.channels[-1]),
        plan.familiar_folds,
        **config.novelty.model_dump(),
    )

    manifest = Manifest(
        **config.model_dump(include={"name", "licence", "trained_on"}),
        trunk=trunk,
        segmentation=segmentation,
        steering=steering,
        novelty=detector.spec,
        risk=risk,
        training=figures,
    )
    return Bundle(manifest, segmentation_head, steering_head, detector.reference, start.folder if start else None)
