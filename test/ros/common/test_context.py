"""Which Fast DDS profile our processes take. No test here starts DDS."""

import os
from types import SimpleNamespace

import pytest

from bnn_perception.ros.common import context
from support.commands import ROOT


@pytest.fixture
def environment(monkeypatch, tmp_path):
    monkeypatch.setattr(context, "os", SimpleNamespace(environ={}, path=os.path))
    monkeypatch.setattr(context, "_ROOM", 1)
    monkeypatch.chdir(tmp_path)
    return context.os.environ


def test_with_no_settings_it_is_the_shipped_one(environment):
    context.use_shipped_profile()
    assert os.path.samefile(environment[context.profile_variable()], ROOT / "config/fastdds_large_images.xml")


def test_ros_localhost_only_is_kept_to(environment):
    environment["ROS_LOCALHOST_ONLY"] = "1"
    context.use_shipped_profile()
    assert environment[context.profile_variable()] == str(context.LOOPBACK_PROFILE)


@pytest.mark.parametrize("name", [*context.PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"])
def test_the_users_settings_win(environment, name):
    environment[name] = "theirs"
    context.use_shipped_profile()
    assert environment == {name: "theirs"}


def test_a_profile_in_the_working_folder_wins(environment, tmp_path):
    (tmp_path / "DEFAULT_FASTRTPS_PROFILES.xml").touch()
    context.use_shipped_profile()
    assert environment == {}


def test_shared_memory_that_is_too_small_is_left_alone(environment, monkeypatch):
    monkeypatch.setattr(context, "_ROOM", 1 << 60)
    context.use_shipped_profile()
    assert environment == {}
