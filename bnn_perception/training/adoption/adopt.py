"""An adoption from start to finish."""

import dataclasses
import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from bnn_perception import __version__
from bnn_perception.datasets.clips import (
    Clip,
    evenly_spaced,
    frame_count,
    labelled_clips,
    only,
    steered_clips,
    thinned,
    unlabelled_clips,
    warnings_of,
)
from bnn_perception.errors import FrameError, InputError
from bnn_perception.evaluation.mining.configs import remember_adoption
from bnn_perception.heads.segmentation import MAP_SCALE
from bnn_perception.messages import legend
from bnn_perception.messages.legend import to_jpeg
from bnn_perception.messages.overlays import fit_width
from bnn_perception.model.adopted_manifest import AdoptedManifest, OpinionSpec
from bnn_perception.model.bundle import AdoptedBundle, load_bundle, new_uncertainty_head, write_bundle
from bnn_perception.model.framing import InputSpec
from bnn_perception.model.kinds import adopted_model
from bnn_perception.model.manifest import DistanceTermSpec
from bnn_perception.ood.fitting import check_enough_frames, fit_centres, usual_distance
from bnn_perception.ood.novelty import NoveltyReference, NoveltySpec
from bnn_perception.runtime.loop import FrameLoop, answer_of, usable_picture
from bnn_perception.runtime.perception import Perception
from bnn_perception.runtime.runtimes import choose_device
from bnn_perception.sources import Frame
from bnn_perception.sources.images import Rgb
from bnn_perception.staging import new_folder
from bnn_perception.training import examples
from bnn_perception.training.adoption.config import AdoptionConfig, HeadChoice, recorded
from bnn_perception.training.adoption.detection import fit_detection_opinion
from bnn_perception.training.adoption.from_topic import probe_topic
from bnn_perception.training.adoption.from_torch import from_factory, from_transformers
from bnn_perception.training.adoption.imported import Imported, from_onnx
from bnn_perception.training.adoption.probing import probe
from bnn_perception.training.adoption.segmentation import fit_segmentation_opinion
from bnn_perception.training.adoption.steering import fit_steering_opinion
from bnn_perception.training.adoption.watched import LabelledPlan, OpinionData, usable_features
from bnn_perception.training.blocks import calibration_folds, too_short
from bnn_perception.training.calibration import AlarmSettings, FrameFeatures, calibrate_alarm, limit_sentences
from bnn_perception.training.features import FeatureCache, default_cache, load_features, measured_backbone
from bnn_perception.training.optimise import Stage

PREVIEW = "overlays.jpg"
_PROBED, _SHOWN = 12, 4
_NOVELTY_CENTRES, _TERM_CENTRES = 1024, 512
_HEAD_FRAMES = 600
"""The most familiar frames that the second opinion learns from, since the network's answers are kept in memory."""
_MOST_LOGITS = 450_000
"""The maps are twice as fine as a trained head's, unless one sample of them would then be larger than this."""
_SLOW_SAMPLING = 3
_FITS = {"segmentation": fit_segmentation_opinion, "steering": fit_steering_opinion, "detection": fit_detection_opinion}
_UNCALIBRATED = NoveltySpec(
    centres=1,
    calibration_frames=1,
    false_alarm_rate=0.5,
    frame_score="mean",
    obstacle_threshold=1,
    display_range=(0, 1),
)
"""It stands in while the second opinion is fitted, which reads no novelty."""


@dataclass(frozen=True)
class Adoption:
    manifest: AdoptedManifest
    sentences: list[str]
    """What was fitted, and how well."""
    stages: dict[str, float]
    """The seconds that a frame spends in each, on this machine."""


def adopt(
    config: AdoptionConfig,
    out: Path,
    *,
    cache: Path | None = None,
    msg_path: Sequence[Path] = (),
    device: str = "auto",
    warn: Callable[[str], None] = lambda text: None,
) -> Adoption:
    """Everything that can be checked is checked before the backbone runs."""
    cache, rate = cache or default_cache(), config.false_alarm_rate
    with new_folder(out, cache=cache) as folder, torch.random.fork_rng(devices=[]):
        familiar = _familiar(config, msg_path, with_angles=False)
        check_enough_frames(frame_count(familiar), rate)
        some = _spread(familiar, _PROBED)
        if answers := config.network.answers:
            imported, probed = probe_topic(answers, config, familiar, some)
        else:
            imported = _imported(config, pictures := [frame.decode() for frame in some])
            probed = probe(imported, config, pictures)
        network, task, classes, deviation, notes, listening = probed
        plan = None
        if config.labels:
            plan = LabelledPlan.of(labelled_clips(config.labels, classes, config.void, answers), config.confidence)
        if network.angles:
            familiar = _familiar(config, msg_path, with_angles=True)
        for note in (*imported.notes, *notes, *warnings_of(familiar), *(plan.split.warnings if plan else ())):
            warn(note)

        donor = load_bundle(config.trunk) if isinstance(config.trunk, str) else config.trunk
        backbone, backbone_spec = measured_backbone(donor)
        features = FeatureCache(backbone.to(choose_device(device)), backbone_spec, cache)
        stage = Stage(cache / "checkpoints").within(
            "", backbone_spec.weights, config.seed, __version__, torch.__version__
        )
        familiar, files = usable_features(familiar, features, warn)
        check_enough_frames(len(files), rate)
        drives = [clip.seconds for clip in familiar]
        for warning in too_short(drives, rate):
            warn(warning)
        folds, channels = calibration_folds(drives), backbone_spec.channels[-1]
        labelled = examples.unlabelled(plan.clips, features) if plan else []
        stage.within("distance term").seed()
        centres, floor = _distance_centres(files, folds, labelled, channels)

        manifest = AdoptedManifest(
            name=config.name,
            licence=config.licence or imported.stated.licence,
            trained_on=config.trained_on or imported.stated.trained_on,
            **{"segmentation": None, "steering": None} | task,
            answers=answers,
            listening=listening,
            novelty=_UNCALIBRATED,
            trunk=backbone_spec,
            network=network,
            distance_term=DistanceTermSpec(centres=len(centres), deviation=deviation, floor=floor),
            second_opinion=_opinion_spec(config, len(classes), backbone_spec.pixels // backbone.stride**2),
        )
        stage.within("second opinion").seed()
        (uncertainty_head := new_uncertainty_head(manifest)).distance_term.centres.copy_(centres)
        reference, home = NoveltyReference(_UNCALIBRATED, channels), getattr(donor, "folder", None)
        bundle = AdoptedBundle(manifest, imported.graphs, uncertainty_head, reference, home)
        kept, alarm = evenly_spaced(len(files), _HEAD_FRAMES), AlarmSettings(_NOVELTY_CENTRES, rate, bool(classes))
        learned = only(familiar, kept), list(itertools.compress(files, kept)), folds[kept]
        data = OpinionData(adopted_model(bundle), *learned, plan, config, alarm, features, stage, warn)
        fit = _FITS[manifest.task](data)

        stage.within("novelty").seed()
        detector, risk = calibrate_alarm(
            FrameFeatures(files, folds, channels),
            alarm,
            fit.risk,
            fit.errors,
            labelled=FrameFeatures(labelled, plan.split.blocks, channels) if plan and plan.split.has_bound else None,
            warn=warn,
        )
        fitted = {"novelty": detector.spec, "risk": risk, **fit.changes}
        bundle = dataclasses.replace(bundle, manifest=manifest.model_copy(update=fitted), novelty=detector.reference)
        write_bundle(bundle, folder, packed=bundle.packed)

        perception = Perception.load(folder, device=device)
        write_preview(FrameLoop(perception), network.input, some[:: -(-len(some) // _SHOWN)], folder / PREVIEW)
        stages = _median_stages(perception, some[:3])
        if network.dropout:
            perception.samples = 1
            if stages["network"] > _SLOW_SAMPLING * (once := _median_stages(perception, some[:3])["network"]):
                warn(
                    f"Sampling the network's own dropout takes {stages['network'] / once:.0f} times as long with 32 "
                    "samples as with one. With `sample_dropout: false`, the spread comes from the second opinion alone."
                )
    remember_adoption(perception.manifest, recorded(config))
    return Adoption(bundle.manifest, fit.sentences + limit_sentences(bundle.manifest, fit.accuracy), stages)


def _familiar(config: AdoptionConfig, msg_path: Sequence[Path], *, with_angles: bool) -> list[Clip[float | None]]:
    """The truths are the driver's angles, where they are wanted and the footage has them."""
    clips: list[Clip[Any]] = []
    for entry in config.familiar:
        if with_angles and entry.steering:
            clips += steered_clips([entry], msg_path, config.network.answers)
        else:
            clips += [
                clip.map(lambda _: None) for clip in unlabelled_clips(entry.inputs(), config.network.answers, msg_path)
            ]
    return thinned(clips, config.frames)


def _opinion_spec(config: AdoptionConfig, classes: int, cells: int) -> OpinionSpec:
    head, is_small = config.correct or HeadChoice(), classes * cells * (2 * MAP_SCALE) ** 2 <= _MOST_LOGITS
    scale = 2 * MAP_SCALE if classes and is_small and not config.network.answers else MAP_SCALE
    return OpinionSpec(width=head.width, dropout=head.dropout, map_scale=scale, replaces_mask=bool(config.correct))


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


def _median_stages(perception: Perception, frames: Sequence[Frame]) -> dict[str, float]:
    timed = [perception.time_stages(frame.decode(), answer_of(frame)) for frame in frames]
    return {stage: statistics.median(each[stage] for each in timed) for stage in timed[0]}


_WIDTH = 400


def write_preview(loop: FrameLoop, spec: InputSpec, frames: Sequence[Frame], target: Path) -> None:
    manifest, rows = loop.perception.manifest, []
    for frame in frames:
        loop.restart()
        result = loop.process(frame)
        pictures = [loop.tasks.draw(name, result, width=_WIDTH) for name in loop.tasks.overlays]
        if not manifest.answers:
            framed = spec.framed(torch.from_numpy(result.rgb.copy()).permute(2, 0, 1)[None])[0].permute(1, 2, 0).numpy()
            legend.caption(given := fit_width(np.ascontiguousarray(framed), _WIDTH), "the network's input", alarm=False)
            pictures.insert(0, given)
        height = max(map(len, pictures)) + 4
        padded = (cv2.copyMakeBorder(p, 0, height - len(p), 0, _WIDTH + 4 - p.shape[1], 0) for p in pictures)
        rows.append(np.hstack(list(padded)))
    target.write_bytes(to_jpeg(np.vstack(rows), quality=88))
