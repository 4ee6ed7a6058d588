import pytest

from bnn_perception.errors import ConfigError
from bnn_perception.inference.parameters import Parameters
from bnn_perception.parameter_files import ParameterFiles, validated
from support.commands import ROOT

TWO = "/front/bnn_perception: {ros__parameters: {seed: 1}}\nrear: {bnn_perception: {ros__parameters: {seed: 2}}}"


def read(tmp_path, text, node="bnn_perception", warn=pytest.fail):
    (tmp_path / "file.yaml").write_bytes(text.encode())
    files = ParameterFiles([tmp_path / "file.yaml"], warn)
    files.require_used([node := files.full_name(node)])
    return validated(Parameters, files.values(node, Parameters))


def test_the_shipped_file_gives_the_defaults_also_as_windows_saves_it(tmp_path):
    text = (ROOT / "config/perception.yaml").read_text()
    assert read(tmp_path, text) == read(tmp_path, "\ufeff" + text.replace("\n", "\r\n")) == Parameters()


@pytest.mark.parametrize("name", ["/**", "bnn_perception", "/**/bnn_perception", "/*", "/front/bnn_perception"])
def test_the_ways_to_name_the_node(tmp_path, name):
    text = f"{name}: {{ros__parameters: {{steering: no, alarm_clear_after: 2, use_sim_time: true}}}}"
    assert read(tmp_path, text) == Parameters(steering=False, alarm_clear_after=2.0)


def test_a_file_for_several_cameras_needs_the_nodes_name(tmp_path):
    assert read(tmp_path, TWO, "/rear/bnn_perception").seed == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWO, "Pass --node with one of: /front/bnn_perception, /rear/bnn_perception"),
        ("camera: {ros__parameters: {seed: 1}}", "is for /camera, not for /bnn_perception"),
        ("seed: 1", "not a ROS parameter file"),
        ("ros__parameters: {seed: 1}", "under a node's name"),
        ("/**: {ros__parameters: {ignore_msk: a.png}}", "Did you mean ignore_mask"),
        ("/**: {ros__parameters: {samples: many}}", "Parameter samples"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        read(tmp_path, text)
