from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bnn_perception.cli import options
from bnn_perception.console import say, warn
from bnn_perception.errors import ConfigError

if TYPE_CHECKING:
    from bnn_perception.evaluation.suite import Suite


def evaluate(
    context: typer.Context,
    suite_file: Annotated[Path | None, typer.Argument(metavar="[SUITE.yaml]", help="What to evaluate.")] = None,
    out: Annotated[Path | None, typer.Option(help="The folder for the results. Run again with it to resume.")] = None,
    familiar: Annotated[list[str] | None, typer.Option("--in", help="Inputs in distribution, without a file.")] = None,
    strange: Annotated[list[str] | None, typer.Option("--ood", help="Inputs out of distribution, likewise.")] = None,
    shifts: Annotated[bool, typer.Option("--shifts", help="Apply every shift to the --in inputs.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Validate the suite and its inputs; run no network.")] = False,
    baseline: Annotated[Path | None, typer.Option(help="Fail if worse than this earlier summary.json.")] = None,
    data: Annotated[Path | None, typer.Option(help="Where the suite's paths start. Default: its folder.")] = None,
    msg_path: options.MsgPath = None,
    topic: options.Topic = None,
    limit: options.Limit = None,
    rate: options.Rate = None,
    pixel_range: options.PixelRange = "",
    model: options.Model = "road",
    samples: options.Samples = 32,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    backend: options.Backend = "auto",
    calibration: options.Calibration = "",
    alarm_on: options.AlarmOn = "either",
    params_file: options.ParamsFile = None,
    node: options.Node = "bnn_perception",
    ray: options.Ray = None,
    ray_cpus: options.RayCpus = 2,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace finished results in --out.")] = False,
) -> None:
    """Score the uncertainty on drives in and out of distribution, and against ground truth.

    --topic, --limit, --rate and --pixel-range apply to inputs that set none of their own.
    """
    if (suite_file is None) == (not familiar and not strange) or (suite_file and shifts):
        raise ConfigError("Give either a suite file, or --in and --ood with their options.")
    if out is None and not check:
        raise ConfigError("Give --out, the folder for the results.")
    from bnn_perception.evaluation.suite import Settings, Suite, plan, simple_suite
    from bnn_perception.schema import read_yaml

    root = data or (suite_file.parent if suite_file else Path())
    if suite_file:
        suite = read_yaml(suite_file, Suite, {"data": root})
    else:
        suite = simple_suite(familiar or [], strange or [], root, shifts=shifts)
    from bnn_perception.cli.parameters import node_parameters, portable
    from bnn_perception.evaluation.gate import Baseline

    earlier = Baseline.read(baseline) if baseline else None
    parameters = node_parameters(context, params_file, node)
    suite = _with_defaults(suite, topic=topic, limit=limit, rate=rate, pixel_range=parameters.pixel_range)
    jobs = plan(suite, root)
    masks = {Path(mask).expanduser().resolve() for mask in (suite.ignore_mask, parameters.ignore_mask) if mask}
    if len(masks) > 1:
        raise ConfigError("The suite and the parameter file name different ignore masks. Leave one of them out.")
    of_loop = portable(parameters.model_copy(update={"ignore_mask": str(masks.pop()) if masks else ""}))
    settings = Settings(
        **of_loop.model_dump(),
        block_seconds=suite.block_seconds,
        large_error=suite.large_error,
        harmful_error=suite.harmful_error,
        msg_path=[folder.resolve() for folder in msg_path or []],
    )
    if check or out is None:
        from bnn_perception.evaluation.check import check_suite

        faults = 0
        for good, text, _ in check_suite(suite, jobs, settings, earlier):
            say(text if good else f"error: {text}", problem=not good)
            faults += not good
        if faults:
            raise typer.Exit(2)
        say("The suite is valid.")
        return
    from bnn_perception.evaluation import run
    from bnn_perception.evaluation.fleet import Cluster
    from bnn_perception.reports.evaluation import render_files

    cluster = Cluster(ray, ray_cpus) if ray else None
    summary, resumed = run.evaluate(
        suite, jobs, settings, out, render=render_files, baseline=earlier, cluster=cluster, overwrite=overwrite
    )
    if resumed:
        say(f"Resumed: {resumed} of {len(jobs)} passes were already done.")
    _describe(summary)
    say(f"Report: {out / 'report.html'}")
    if summary["verdict"] == "failed":
        raise typer.Exit(1)


def _with_defaults(suite: "Suite", **defaults: object) -> "Suite":
    inputs = [
        entry.model_copy(update={name: value for name, value in defaults.items() if not getattr(entry, name)})
        for entry in suite.inputs
    ]
    return suite.model_copy(update={"inputs": inputs})


def _describe(summary: dict[str, Any]) -> None:
    for name, cause in summary["unreadable"].items():
        warn(f"{name} was not evaluated. {cause}")
    for entry in summary["inputs"].values():
        for warning in entry["warnings"]:
            warn(warning)
    for note in summary["notes"]:
        say(note)
    for finding in summary["findings"]:
        say(f"ok    {finding['text']}" if finding["good"] else f"weak  {finding['text']} {finding['bar']}")
    for check in summary["checks"]:
        say(f"{'PASS' if check['passed'] else 'FAIL'}  {check['text']}")
    say(f"Verdict: {summary['verdict']}.")
