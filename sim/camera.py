"""A pinhole camera with square pixels, which draws MetaDrive's scene and its labels in one pass."""

import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import panda3d.core as panda
from numpy.typing import NDArray

from sim import protocol
from sim.protocol import CLASSES, HEIGHT, WIDTH

SURFACE_TAG = "surface"
MASK = panda.BitMask32.bit(20)
_SURFACES = {name: name for name in CLASSES} | {"track": "road"}
"""The class that each surface is labelled as."""
_OVERSAMPLING = 3
"""Odd, so that one sample lies at each pixel's centre and can give its label."""
_OVERRIDE = 1000


class Camera:
    """It draws a node according to its `SURFACE_TAG`."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._picture = panda.Texture()
        properties = panda.FrameBufferProperties()
        properties.setRgbaBits(8, 8, 8, 8)
        properties.setDepthBits(24)
        size = _OVERSAMPLING * WIDTH, _OVERSAMPLING * HEIGHT
        buffer = engine.win.makeTextureBuffer("front", *size, self._picture, True, properties)
        buffer.setClearColor((0, 0, 0, 0))

        lens = panda.PerspectiveLens()
        lens.setFilmSize(WIDTH, HEIGHT)
        lens.setFocalLength(protocol.FOCAL_LENGTH)
        lens.setNearFar(1, 1e5)
        camera = panda.Camera("front", lens)
        camera.setCameraMask(MASK)
        camera.setTagStateKey(SURFACE_TAG)
        for surface in _SURFACES:
            camera.setTagState(surface, _state(surface))
        self._node = engine.render.attachNewNode(camera)
        buffer.makeDisplayRegion().setCamera(self._node)
        engine.render.setShaderInput("noise", _noise())

    def draw(
        self, pose: tuple[float, float, float], *, variety: tuple[float, ...], shift: tuple[float, ...]
    ) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """RGB and labels from the car at `pose`. The camera stays level, so its mounting is exact."""
        x, y, yaw = pose
        forward = math.cos(yaw), math.sin(yaw)
        eye = x + protocol.CAMERA_AHEAD * forward[0], y + protocol.CAMERA_AHEAD * forward[1], protocol.CAMERA_HEIGHT
        self._node.setPosHpr(eye, (math.degrees(yaw) - 90, -math.degrees(protocol.CAMERA_PITCH), 0))
        self._engine.render.setShaderInputs(
            eye=panda.Vec3(*eye), forward=panda.Vec2(*forward), variety=panda.Vec4(*variety), shift=panda.Vec3(*shift)
        )
        self._engine.graphicsEngine.renderFrame()
        bgra = np.frombuffer(self._picture.getRamImage(), np.uint8).reshape(_OVERSAMPLING * HEIGHT, -1, 4)
        rgb = cv2.resize(bgra, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)[::-1, :, 2::-1]
        centres = slice(_OVERSAMPLING // 2, None, _OVERSAMPLING)
        return np.array(rgb, np.uint8), bgra[centres, centres, 3][::-1].copy()


def _state(surface: str) -> Any:
    numbers = {name.upper(): number for number, name in enumerate(_SURFACES)}
    numbers |= {"SURFACE": numbers[surface.upper()], "LABEL": CLASSES.index(_SURFACES[surface])}
    vertex, fragment = (
        Path(__file__).with_name("shaders").joinpath(f"scene.{end}").read_text() for end in ("vert", "frag")
    )
    fragment = fragment.replace("DEFINES", "\n".join(f"#define {name} {value}" for name, value in numbers.items()))
    holder = panda.NodePath(surface)
    holder.setShader(panda.Shader.make(panda.Shader.SL_GLSL, vertex, fragment), _OVERRIDE)
    holder.setTransparency(panda.TransparencyAttrib.MNone, _OVERRIDE)
    holder.setAntialias(panda.AntialiasAttrib.MNone, _OVERRIDE)
    holder.setLightOff(_OVERRIDE)
    if surface != "obstacle":
        holder.setTextureOff(_OVERRIDE)
    return holder.getState()


def _noise() -> Any:
    texture = panda.Texture("noise")
    texture.setup2dTexture(128, 128, panda.Texture.T_unsigned_byte, panda.Texture.F_rgba8)
    texture.setRamImage(np.random.default_rng(0).bytes(128 * 128 * 4))
    texture.setMinfilter(panda.SamplerState.FT_linear_mipmap_linear)
    texture.setAnisotropicDegree(1)  # Anisotropic filtering takes seconds a frame in software.
    return texture
