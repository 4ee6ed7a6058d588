"""An adoption from start to finish."""

import dataclasses
import itertools
import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bnn_perception import __version__
from bnn_perception.backends.kinds import choose_device
from bnn_perception.datasets.clips import Clip, labelled_clips, thinned, unlabelled_clips
from bnn_perception.errors import FrameError, InputError
from bnn_perception.inference.loop import FrameLoop, usable_picture
from bnn_perception.inference.perception import Perception
from bnn_perception.model.adopted import AdoptedModel
from bnn_perception.model.adopted_manifest import AdoptedManifest, CorrectionSpec
from bnn_perception.model.bundle import AdoptedBundle, load_bundle, new_surround, write_bundle
from bnn_perception.model.manifest import DistanceTermSpec, SegmentationTask, SteeringTask
from bnn_perception.ood.fitting import check_enough_frames, fit_centres, fit_novelty, usual_distance
from bnn_perception.progress import track
from bnn_perception.sources import Frame
from bnn_perception.sources.images import Rgb
from bnn_perception.staging import new_folder
from bnn_perception.training import examples
from bnn_perception.training.adoption.config import AdoptionConfig
from bnn_perception.training.adoption.from_torch import from_factory, from_transformers
from bnn_perception.training.adoption.given_config import recorded
from bnn_perception.training.adoption.imported import Imported, from_onnx
from bnn_perception.training.adoption.labelled import LabelledPlan, fit_labels
from bnn_perception.training.adoption.preview import write_preview
from bnn_perception.training.adoption.probing import probe
from bnn_perception.training.checkpoints import Stage
from bnn_perception.training.features import FeatureCache, default_cache, load_features, measured_trunk
from bnn_perception.training.folds import calibration_folds, too_short

PREVIEW = "overlays.jpg"
_PROBED, _SHOWN = 12, 4
_NOVELTY_CENTRES, _TERM_CENTRES = 1024, 512
_SLOW_SAMPLING = 3


@dataclass(frozen=True)
class Adoption:
    manifest: AdoptedManifest
    stages: dict[str, float]
    """The seconds that a frame spends in each, on this machine."""


def adopt(
    config: AdoptionConfig,
    out: Path,
    *,
    cache: Path | None = None,
    device: str = "auto",
    warn: Callable[[str], None] = lambda text: None,
) -> Adoption:
    """Everything that can be checked is checked before the trunk runs."""
    cache = cache or default_cache()
    with new_folder(out) as folder, torch.random.fork_rng(devices=[]):
        familiar = thinned([clip for entry in config.familiar for clip in unlabelled_clips(entry)], config.frames)
        check_enough_frames(sum(len(clip.truths) for clip in familiar), config.false_alarm_rate)
        some = _spread(familiar, _PROBED)
        imported = _imported(config, pictures := [frame.decode() for frame in some])
        network, classes, deviation, notes = probe(imported, config, pictures)
        plan = None
        if config.labels:
            plan = LabelledPlan.of(labelled_clips(config.labels, classes, config.void), config.confidence)
        for note in (*imported.notes, *notes, *(plan.split.warnings if plan else ())):
            warn(note)

        donor = load_bundle(config.trunk) if isinstance(config.trunk, str) else config.trunk
        trunk, trunk_spec = measured_trunk(donor)
        features = FeatureCache(trunk.to(choose_device(device)), trunk_spec, cache)
        stage = Stage(cache / "checkpoints").within("", trunk_spec.sha256, config.seed, __version__, torch.__version__)
        files, drives = _features(familiar, features, warn)
        check_enough_frames(len(files), config.false_alarm_rate)
        for warning in too_short(drives, config.false_alarm_rate):
            warn(warning)
        folds, channels = calibration_folds(drives), trunk_spec.channels[-1]
        stage.within("novelty").seed()
        rate = config.false_alarm_rate
        detector = fit_novelty(
            lambda index: load_features(files[index], channels), folds, centres=_NOVELTY_CENTRES, false_alarm_rate=rate
        )
        # A head that corrects the network has learned the labelled frames too.
        learned = examples.unlabelled(plan.clips, features) if plan and config.correct else []
        centres, floor = _distance_centres(files, folds, learned, channels)

        manifest = AdoptedManifest(
            name=config.name,
            config=recorded(config),
            licence=config.licence or imported.stated.licence,
            trained_on=config.trained_on or imported.stated.trained_on,
            segmentation=SegmentationTask(classes=classes) if classes else None,
            steering=SteeringTask(wheelbase=network.angles.wheelbase) if network.angles else None,
            novelty=detector.spec,
            trunk=trunk_spec,
            network=network,
            distance_term=DistanceTermSpec(centres=len(centres), deviation=deviation, floor=floor),
            correction=config.correct and CorrectionSpec(**config.correct.model_dump(exclude={"steps"})),
        )
        stage.within("correction").seed()
        (surround := new_surround(manifest)).distance_term.centres.copy_(centres)
        bundle = AdoptedBundle(manifest, imported.graphs, surround, detector.reference, getattr(donor, "folder", None))
        if plan:
            risk = fit_labels(AdoptedModel(bundle), plan, config, features, stage)
            bundle = dataclasses.replace(bundle, manifest=manifest.model_copy(update={"risk": risk}))
        write_bundle(bundle, folder, packed=bundle.packed)

        perception = Perception.load(folder, device=device)
        write_preview(FrameLoop(perception), network.input, some[:: -(-len(some) // _SHOWN)], folder / PREVIEW)
        stages = _median_stages(perception, pictures[:3])
        if network.dropout:
            perception.samples = 1
            if stages["network"] > _SLOW_SAMPLING * (once := _median_stages(perception, pictures[:3])["network"]):
                warn(
                    f"Sampling the network's own dropout takes {stages['network'] / once:.0f} times as long with 32 "
                    "samples as with one. With `sample_dropout: false`, the spread comes from the watching trunk alone."
                )
    return Adoption(bundle.manifest, stages)


def _imported(config: AdoptionConfig, pictures: Sequence[Rgb]) -> Imported:
    choice, examples = config.network, [pictures[0], pictures[-1]]
    if choice.onnx is not None:
        return from_onnx(Path(choice.onnx), config, pictures[0])
    if choice.factory is not None:
        return from_factory(choice.factory, config, examples)
    return from_transformers(choice.transformers or "", config, examples)


def _spread(clips: Sequence[Clip[Any]], count: int) -> list[Frame]:
    """Give about `count` usable frames, evenly spaced."""
    frames, cause = [], ""
    for frame in (frame for clip in thinned(clips, count) for frame in clip.frames()):
        try:
            usable_picture(frame)
            frames.append(frame)
        except FrameError as error:
            cause = str(error)
    if not frames:
        raise InputError(f"`familiar` has no usable frame. {cause}")
    return frames


def _features(
    clips: Sequence[Clip[Any]], cache: FeatureCache, warn: Callable[[str], None]
) -> tuple[list[Path], list[list[float]]]:
    """Give the file of each usable frame's features, and the seconds of those frames in each drive."""
    files, drives, total = [], dict[int, list[float]](), sum(len(clip.truths) for clip in clips)
    frames = ((number, frame) for number, clip in enumerate(clips) for frame in clip.frames())
    for number, frame in track(frames, "features", total):
        with suppress(FrameError):
            files.append(cache.add(usable_picture(frame)))
            drives.setdefault(number, []).append((frame.time_ns - min(clips[number].times_ns)) / 1e9)
    if len(files) < total:
        warn(f"{total - len(files)} of the familiar frames were blank or could not be decoded, and were left out.")
    return files, list(drives.values())


def _distance_centres(
    files: list[Path], folds: NDArray[np.int64], learned: list[Path], channels: int
) -> tuple[torch.Tensor, float]:
    """Give the distance term's centres, and its floor, which is measured on a fold that other centres have not seen."""

    def centres_of(paths: list[Path]) -> torch.Tensor:
        return fit_centres(lambda index: load_features(paths[index], channels), len(paths), _TERM_CENTRES)

    is_held_out = folds == folds.max() // 2
    fitted, held_out = (list(itertools.compress(files, chosen)) for chosen in (~is_held_out, is_held_out))
    floor = usual_distance((load_features(path, channels) for path in held_out), centres_of(fitted))
    return torch.cat([centres_of(paths) for paths in (files, learned) if paths]), floor


def _median_stages(perception: Perception, pictures: Sequence[Rgb]) -> dict[str, float]:
    timed = [perception.time_stages(rgb) for rgb in pictures]
    return {stage: statistics.median(each[stage] for each in timed) for stage in timed[0]}
