"""What stands in the scene: the map's surfaces, the dirt track and obstacles."""

import math
from typing import Any

import numpy as np
import panda3d.core as panda
from metadrive.component.static_object.traffic_object import TrafficBarrier, TrafficCone
from metadrive.component.vehicle.vehicle_type import XLVehicle

from sim.camera import MASK, SURFACE_TAG
from sim.route import Route

TRACK_HALF_WIDTH = 2.0
_TRACK_MESH_HALF_WIDTH = 3.0


class Scenery:
    """Make a new one after each reset of the environment, and `clear` it before the next."""

    def __init__(self, environment: Any, route: Route) -> None:
        self._engine = environment.engine
        self._lane = environment.vehicle.lane
        self._route = route
        self._paved = []
        self._track = panda.NodePath()
        self._obstacles: list[Any] = []
        environment.vehicle.origin.hide(MASK)
        self._engine.sky_box.origin.setTag(SURFACE_TAG, "sky")
        self._engine.terrain.origin.setTag(SURFACE_TAG, "ground")
        for block in environment.current_map.blocks:
            parts = {
                "road": block.lane_vis_node_path,
                "line": block.lane_line_node_path,
                "kerb": block.sidewalk_node_path,
            }
            for surface, node in parts.items():
                node.setTag(SURFACE_TAG, surface)
                self._paved.append(node)

    def clear(self) -> None:
        """Back to the empty highway."""
        self._track.removeNode()
        self._engine.clear_objects([obstacle.id for obstacle in self._obstacles], force_destroy=True)
        self._obstacles = []
        for node in self._paved:
            node.show(MASK)

    def lay_track(self, centre: float) -> None:
        """Replace the highway by a dirt track, `centre` metres left of the route."""
        for node in self._paved:
            node.hide(MASK)
        vertices = panda.GeomVertexData("track", panda.GeomVertexFormat.getV3t2(), panda.Geom.UHStatic)
        position, texture = (panda.GeomVertexWriter(vertices, column) for column in ("vertex", "texcoord"))
        for distance in np.arange(0, self._route.length):
            for side in (_TRACK_MESH_HALF_WIDTH, -_TRACK_MESH_HALF_WIDTH):
                position.addData3(*self._route.place(distance, centre + side)[:2], 0)
                texture.addData2(side, distance)
        strip = panda.GeomTristrips(panda.Geom.UHStatic)
        strip.addNextVertices(vertices.getNumRows())
        strip.closePrimitive()
        geometry, node = panda.Geom(vertices), panda.GeomNode("track")
        geometry.addPrimitive(strip)
        node.addGeom(geometry)
        self._track = self._engine.render.attachNewNode(node)
        self._track.setTag(SURFACE_TAG, "track")

    def add_obstacle(self, kind: str, distance: float, left: float) -> None:
        if kind == "truck":
            self._spawn(XLVehicle, distance, left, vehicle_config={"show_navi_mark": False})
        else:
            model, sides = (TrafficCone, (-1, 0, 1)) if kind == "cones" else (TrafficBarrier, (0,))
            for side in sides:
                self._spawn(model, distance, left + side, lane=self._lane, longitude=0, lateral=0, static=True)

    def _spawn(self, model: Any, distance: float, left: float, **options: Any) -> None:
        obstacle = self._engine.spawn_object(model, force_spawn=True, **options)
        x, y, heading = self._route.place(distance, left)
        # A vehicle faces along its y axis, and a barrier along its x axis.
        turn = math.degrees(heading) - (90 if model is XLVehicle else 0)
        obstacle.origin.setPosHpr((x, y, obstacle.origin.getZ()), (turn, 0, 0))
        obstacle.origin.setTag(SURFACE_TAG, "obstacle")
        for texture in obstacle.origin.findAllTextures():
            texture.setAnisotropicDegree(1)
        self._obstacles.append(obstacle)
