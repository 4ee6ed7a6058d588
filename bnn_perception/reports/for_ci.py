"""An evaluation for a CI system: JUnit XML, and a Markdown summary for a pull request."""

import re
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from bnn_perception.evaluation.findings import comparison_rows, headlines

_MOST_LINES = 60


def junit_xml(summary: Mapping[str, Any]) -> str:
    """Each check and each compared score is a test. A run with no gate has one test, which is skipped."""
    cases = [(check["name"], check["text"], "" if check["passed"] else "failure") for check in summary["checks"]]
    cases += [
        (row.key, f"{row.name}: {row.old} to {row.new}. {row.verdict}.", "")
        for row in comparison_rows(summary)
        if row.style != "bad"
    ]
    cases = cases or [("gate", "The suite sets no limit, and no baseline was given.", "skipped")]
    counts = {"tests": len(cases), "errors": 0}
    counts |= {key: sum(case[2] == kind for case in cases) for key, kind in (("failures", "failure"), ("skipped",) * 2)}
    root, name = ElementTree.Element("testsuites"), _printable(summary["suite"]["name"])
    suite = ElementTree.SubElement(root, "testsuite", {key: str(count) for key, count in counts.items()}, name=name)
    for key, text, kind in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=_printable(key))
        detail = ElementTree.SubElement(case, kind or "system-out", {"message": _printable(text)} if kind else {})
        detail.text = _printable(text)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def markdown(summary: Mapping[str, Any]) -> str:
    verdict = f"The gate {summary['verdict']}" if summary["checks"] else f"No gate ({summary['verdict']})"
    lines = [f"### {verdict}: {_text(summary['bundle']['name'])} on {_text(summary['suite']['name'])}", ""]
    lines += [
        line for question, answer in headlines(summary).items() for line in (f"**{question}** {_text(answer)}", "")
    ]
    checks = sorted(
        (check for check in summary["checks"] if not check["name"].startswith("change ")), key=lambda c: c["passed"]
    )
    lines += _capped([f"- {'Pass' if check['passed'] else '**Fail**'}: {_text(check['text'])}" for check in checks])
    weak = (each for each in summary["findings"] if not each["good"])
    lines += _capped([f"- Weak: {_text(each['text'])} {_text(each['bar'])}" for each in weak])
    if rows := comparison_rows(summary):
        lines += ["", f"Against the baseline, {_text(summary['comparison']['baseline'])}:", ""]
        lines += ["| Score | Old | New | Change | 95% interval | Tolerance | |", "|---|--:|--:|--:|---|--:|---|"]
        lines += _capped(
            [
                f"| {_text(row.name)} | {row.old} | {row.new} | {row.change} | {row.interval} | {row.tolerance} | "
                f"{f'**{row.verdict}**' if row.style == 'bad' else row.verdict} |"
                for row in rows
            ]
        )
    return "\n".join(lines) + "\n"


def _capped(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], "", "summary.json has the rest.", ""]


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def _text(text: str) -> str:
    """Names stay text: they make no markup, and mention nobody."""
    return re.sub(
        r"[\\`*_\[\]<>|&~#$@:]",
        lambda sign: f"&#{ord(sign[0])};" if sign[0] in "<>&" else f"\\{sign[0]}",
        _printable(text),
    ).replace("@", "@\N{ZERO WIDTH SPACE}")
