"""HDR video gives the colours of ordinary video."""

import av
import numpy as np
import pytest

from bnn_perception.sources import open_source

COLOURS = np.array([[90, 170, 60], [70, 70, 70], [150, 190, 230], [200, 40, 30]])
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
LUMINANCE = np.array([0.2627, 0.6780, 0.0593])


def pq(nits):
    power = (nits / 10000) ** (2610 / 16384)
    return ((107 / 128 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(nits):
    scene = nits / 1000 * (nits @ LUMINANCE / 1000)[:, None] ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def write_hdr(path, signal, transfer, extent):
    """Write a stripe of each colour as 10-bit H.265, by the formulas of ITU-R BT.2100."""
    luma = signal @ LUMINANCE
    black, white, span = (0, 1023, 1023) if extent == "full" else (64, 940, 896)
    blue, red = (signal[:, 2] - luma) / 1.8814, (signal[:, 0] - luma) / 1.4746
    planes = [black + (white - black) * luma, 512 + span * blue, 512 + span * red]
    frame = av.VideoFrame(32 * len(signal), 64, "yuv420p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = np.zeros((plane.height, plane.line_size // 2), "<u2")
        rows[:, : plane.width] = np.repeat(values.round(), plane.width // len(values))
        plane.update(rows.tobytes())
    with av.open(str(path), "w") as container:
        settings = f"colorprim=bt2020:colormatrix=bt2020nc:transfer={transfer}:range={extent}"
        settings += ":lossless=1:log-level=none:pools=none"
        stream = container.add_stream("libx265", rate=10, options={"x265-params": settings})
        stream.width, stream.height, stream.pix_fmt = frame.width, frame.height, "yuv420p10le"
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize("extent", ["limited", "full"])
@pytest.mark.parametrize(("curve", "transfer"), [(pq, "smpte2084"), (hlg, "arib-std-b67")])
def test_colours_are_those_of_ordinary_video_and_highlights_are_white(tmp_path, curve, transfer, extent):
    nits = np.vstack([203 * (COLOURS / 255) ** 2.4 @ TO_BT2020.T, [900, 900, 900]])
    with open_source(write_hdr(tmp_path / "a.mkv", curve(nits), transfer, extent)) as source:
        (frame,) = source.frames(source.camera())
    np.testing.assert_allclose(frame.decode()[32, 16::32], [*COLOURS, [255, 255, 255]], atol=5)
