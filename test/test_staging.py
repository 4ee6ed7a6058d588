import subprocess
import sys

from bnn_perception.staging import new_folder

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
