import shutil
import subprocess
import sys

import pytest

from bnn_perception.errors import OutputError
from bnn_perception.staging import Outputs, new_files, new_folder
from support.damage import contents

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


def run(out, *, command="mine", names=("images", "table"), inputs=(), overwrite=True, meanwhile=lambda: None):
    with new_files(out, Outputs(command, names, lambda out: []), inputs=inputs, overwrite=overwrite) as folder:
        meanwhile()
        if "images" in names:
            (folder / "images").mkdir()
            (folder / "images/1.png").write_text("picture")
        (folder / names[-1]).write_text(str(overwrite))


def linked(path):
    """The same bytes, but now they are the user's."""
    path.symlink_to(shutil.move(path, path.parents[1] / f"their {path.name}"))


SPOILT = {
    "edited": (lambda out: (out / "images/1.png").write_text("pictura"), "1.png has changed"),
    "added to": (lambda out: (out / "images/2.png").touch(), "2.png is not known"),
    "linked file": (lambda out: linked(out / "table"), "table is not known"),
    "linked folder": (lambda out: linked(out / "images"), "images is not known"),
    "broken link": (lambda out: (out / "images/2.png").symlink_to("nowhere"), "2.png is not known"),
    "no record": (lambda out: (out / ".bnn-mine.json").unlink(), "is not known"),
    "damaged record": (lambda out: (out / ".bnn-mine.json").write_text("[1]"), "is not known"),
}


@pytest.mark.parametrize("kind", SPOILT)
def test_what_the_user_touched_is_refused_before_any_work(tmp_path, kind):
    (spoil, message), out = SPOILT[kind], tmp_path / "out"
    run(out)
    spoil(out)
    before = contents(tmp_path)
    with pytest.raises(OutputError, match=message):
        run(out, meanwhile=lambda: pytest.fail("The work began."))
    assert contents(tmp_path) == before


def test_an_earlier_run_is_replaced_whole_and_nothing_else(tmp_path):
    run(tmp_path, overwrite=False)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(OutputError, match="already holds table"):
        run(tmp_path, overwrite=False)
    with pytest.raises(OutputError, match="not known to be from `bnn replay`"):
        run(tmp_path, command="replay")
    run(tmp_path, names=["table"], inputs=[tmp_path, tmp_path / "notes"])
    assert sorted(path.name for path in tmp_path.iterdir()) == [".bnn-mine.json", "notes", "table"]
    assert (tmp_path / "table").read_text() == "True"


@pytest.mark.parametrize("given", ["out/images", "out/images/1.png", "link/1.png", "out/../out/table"])
def test_an_input_is_not_replaced_although_we_wrote_it(tmp_path, given):
    run(tmp_path / "out")
    (tmp_path / "link").symlink_to("out/images")
    (tmp_path / "way").symlink_to("out")
    with pytest.raises(OutputError, match="is an input"):
        run(tmp_path / "way", inputs=[tmp_path / given])


def test_what_appears_during_a_run_is_not_replaced(tmp_path):
    with pytest.raises(OutputError, match="already holds table"):
        run(tmp_path, overwrite=False, meanwhile=lambda: run(tmp_path))
    assert (tmp_path / "table").read_text() == "True"
    with pytest.raises(OutputError, match="table has changed"):
        run(tmp_path, meanwhile=lambda: (tmp_path / "table").write_text("mine"))
    assert (tmp_path / "table").read_text() == "mine"


def test_a_cache_inside_a_new_folder_is_refused_before_any_work(tmp_path):
    with pytest.raises(OutputError, match="another --cache"), new_folder(tmp_path / "b", cache=tmp_path / "b/cache"):
        pytest.fail("The work began.")
