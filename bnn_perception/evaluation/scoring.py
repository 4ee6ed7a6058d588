"""Scoring a frame by a model's tasks, and by what they share: their measures as detectors, and the alarm."""

import dataclasses

from bnn_perception.evaluation.suite import Settings
from bnn_perception.metrics import ood
from bnn_perception.metrics.table import ALARM_SOURCES, Need
from bnn_perception.model.manifest import Description
from bnn_perception.tasks import Tasks
from bnn_perception.tasks.task import Case, Family, FrameScores


class Scoring:
    def __init__(self, manifest: Description, settings: Settings) -> None:
        self._tasks = Tasks(manifest)
        self.alarm_sources = self._tasks.alarm_sources(settings)
        self.offers = {need for task in self._tasks for need in task.offers()}
        self.offers |= {need for source in self.alarm_sources for need in (Need.ALARM, ALARM_SOURCES[source])}
        ranked, alarm = Family(ood.ood_scores, ood.ood_curves), Family(ood.alarm_scores, notes=ood.alarm_notes)
        self.families = {name: family for task in self._tasks for name, family in task.families().items()}
        self.families |= {"ood.frame": ranked, "ood.pixel": ranked, "alarm.in": alarm, "alarm.out": alarm}
        self.families["mean"] = Family(ood.mean_scores)

    def frame(self, case: Case) -> FrameScores:
        found = FrameScores(measures=dataclasses.asdict(means) if (means := case.result.prediction.means) else {})
        for task in self._tasks:
            task.score(case, found)
        found.accumulators["mean"] = ood.accumulate_means(found.measures | found.flags)
        found.accumulators["ood.frame"] = ood.accumulate_frame(found.measures, out=case.is_out)
        if case.truth.anomalies is not None:
            found.accumulators["ood.pixel"] = ood.accumulate_anomalies(found.maps, case.truth.anomalies)
        return found
