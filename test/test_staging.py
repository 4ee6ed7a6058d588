import subprocess
import sys

import pytest

from bnn_perception.errors import OutputError
from bnn_perception.staging import new_files, new_folder

KILLED = """
import os, pathlib, sys
from bnn_perception.staging import new_folder
with new_folder(pathlib.Path(sys.argv[1])) as folder:
    (folder / "half").touch()
    os._exit(9)
"""


def test_a_killed_runs_scratch_is_swept_and_a_living_runs_is_not(tmp_path):
    with new_folder(tmp_path / "living") as living:
        (living / "whole").touch()
        assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "killed"], check=False).returncode == 9
        assert len(list(tmp_path.glob(".partial-*"))) == 2
        with new_folder(tmp_path / "next"):
            pass
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")) == ["living", "living/whole", "next"]


def test_results_that_appear_during_a_run_are_not_replaced(tmp_path):
    def run(meanwhile):
        with new_files(tmp_path, ["table"], overwrite=False) as folder:
            (folder / "table").write_text(str(bool(meanwhile)))
            if meanwhile:
                run(False)

    with pytest.raises(OutputError, match="already holds table"):
        run(True)
    assert (tmp_path / "table").read_text() == "False"
