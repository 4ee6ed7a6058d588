"""Running every check, and printing the findings."""

import dataclasses
import json
from collections.abc import Iterator

from bnn_perception.console import say
from bnn_perception.doctor import libraries, ros
from bnn_perception.doctor.finding import Finding, run_python

_RUN_MODEL = "import sys; from bnn_perception.doctor.inference import print_findings; print_findings(*sys.argv[1:])"


def print_report(*, model: str, device: str, as_json: bool) -> int:
    """Returns the exit status, which is 1 if the node could not run."""
    findings = []
    for finding in _examine(model, device):
        findings.append(finding)
        if not as_json:
            say(f"{finding.level:9}{finding.message}")
            if finding.remedy:
                say(f"{'':9}{finding.remedy}")
    can_run = all(finding.level != "error" for finding in findings)
    if as_json:
        say(json.dumps({"node_can_run": can_run, "findings": [dataclasses.asdict(finding) for finding in findings]}))
    else:
        say("The node can run here." if can_run else "The node cannot run here until the errors above are mended.")
    return 0 if can_run else 1


def _examine(model: str, device: str) -> Iterator[Finding]:
    imports = libraries.check_imports()
    yield from imports
    yield from libraries.check_versions()
    yield ros.check_ros()
    yield ros.check_messages()
    yield from ros.check_interpreter()
    yield from ros.check_storage_plugins()
    yield ros.check_dds()
    if any(finding.level == "error" for finding in imports):
        message = "The model and CUDA were not checked, because a library cannot be imported."
        yield Finding("model", "warning", message, "Mend the imports, and run `bnn doctor` again.")
        return
    outcome = run_python(_RUN_MODEL, model, device)
    yield from (Finding(**json.loads(line)) for line in outcome.output.splitlines() if line.startswith('{"check"'))
    if outcome.failure:
        yield Finding("inference", "error", f"Running a frame failed: {outcome.failure}.", libraries.INSTALL)
