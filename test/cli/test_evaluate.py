import pytest

from support.commands import bnn, refusal, succeed
from support.suites import read_summary, values, write_drive


def test_two_bags_need_no_file(tiny, tmp_path):
    write_drive(tmp_path / "highway", 6)
    write_drive(tmp_path / "dirt", 0, 6)
    command = ("evaluate", "--in", "highway", "--ood", "dirt", "--model", tiny, "--out", "out")
    assert "AUROC of 1.000" in succeed(*command, cwd=tmp_path).stdout
    summary = read_summary(tmp_path / "out")
    assert values(summary)["alarm.out.flagged"] == 1
    assert "--overwrite" in refusal(*command, cwd=tmp_path)
    gated = bnn(*command[:-1], "again", "--limit", 3, "--baseline", "out", cwd=tmp_path)
    assert gated.returncode == 1
    assert "FAIL  The baseline is from another suite" in gated.stdout


@pytest.mark.parametrize(
    ("arguments", "message"), [(["--out", "out"], "either a suite file"), (["--in", "drive"], "Give --out")]
)
def test_bad_usage_is_one_line(arguments, message):
    assert message in refusal("evaluate", *arguments)
