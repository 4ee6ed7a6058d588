"""MetaDrive with no screen, on EGL. It supplies maps, physics and models; `camera` draws them."""

from typing import Any

import gym
import panda3d.core as panda

panda.loadPrcFileData("", "load-display p3headlessgl\naudio-library-name null")

from metadrive import MetaDriveEnv  # noqa: E402
from metadrive.component.vehicle.base_vehicle import BaseVehicle  # noqa: E402
from metadrive.engine.core import engine_core, our_pbr  # noqa: E402

from sim.protocol import PERIOD  # noqa: E402
from sim.route import LANE_WIDTH, LANES  # noqa: E402

MAPS = 100_000
_PHYSICS_STEPS = 5


class _NoObservation:
    observation_space = gym.spaces.Dict({"nothing": gym.spaces.Discrete(1)})

    def observe(self, *_: object) -> int:
        return 0

    reset = destroy = observe


class _Environment(MetaDriveEnv):  # type: ignore[misc]
    def get_single_observation(self, _: object) -> _NoObservation:
        return _NoObservation()


def start_metadrive() -> Any:
    _silence_own_rendering()
    environment = _Environment(
        {
            "image_observation": True,  # Without it, MetaDrive builds no scene to look at.
            "multi_thread_render": False,
            "disable_model_compression": True,
            "show_interface": False,
            "show_fps": False,
            "map_config": {"type": "block_sequence", "config": "CCC", "lane_num": LANES, "lane_width": LANE_WIDTH},
            "environment_num": MAPS,
            "traffic_density": 0.0,
            "physics_world_step_size": PERIOD / _PHYSICS_STEPS,
            "decision_repeat": _PHYSICS_STEPS,
            "vehicle_config": {"show_navi_mark": False},
        }
    )
    environment.lazy_init()
    return environment


def _silence_own_rendering() -> None:
    """MetaDrive's views are not used, and in software they fail (16x multisampling) or take minutes to start."""
    panda.loadPrcFileData("", "framebuffer-multisample 0\nmultisamples 0")
    build_pipeline, build_engine = our_pbr.OurPipeline.__init__, engine_core.EngineCore.__init__

    def build_idle_engine(engine: Any, config: Any) -> None:
        build_engine(engine, config)
        engine.taskMgr.remove("igLoop")
        for window in engine.graphicsEngine.getWindows():
            window.setActive(False)

    our_pbr.OurPipeline.__init__ = lambda self, **options: build_pipeline(self, **(options | {"msaa_samples": 0}))
    engine_core.EngineCore.__init__ = build_idle_engine
    BaseVehicle.setup_sensors = lambda _: None
