from types import SimpleNamespace

import numpy as np
import pytest

from bnn_perception.decision.grid import Grid
from bnn_perception.decision.hazards import Body
from bnn_perception.decision.lidar import LidarScore
from bnn_perception.decision.poses import Pose
from bnn_perception.errors import InputError
from bnn_perception.sources.vehicle import decode_cloud


def test_a_slope_a_branch_and_the_bonnet_are_no_obstacles_and_a_missed_post_is_counted():
    x, y = (each.ravel() for each in np.meshgrid(np.arange(5.5, 19, 1.0), np.arange(-1.5, 2)))
    things = [[8.5, 0.5, 1.2], [15.5, 0.5, 1.5], [16.5, 0.5, 1.5], [12.5, 0.5, 4], [3.5, 0.5, 0.8], [3.5, 1.5, 0]]
    cells = np.zeros((40, 40), np.int8)
    cells[20, 35], cells[18, 25] = 90, 90
    score = LidarScore(Body(3.6, 0.9, 0.9))
    points = np.concatenate([np.column_stack([x, y, 0.03 * x]), things])
    score.add(points, Grid(cells, Pose(80, -20, 0), 1.0), Pose(100, 0, 0))
    near, far = score.summary()["by_range"]
    assert [(band["obstacle_cells"], band["obstacle_cells_called_free"]) for band in (near, far)] == [(1, 1), (2, 0.5)]
    assert (near["free_cells_called_blocked"], far["free_cells_called_blocked"]) == (1 / near["free_cells"], 0)


def test_a_padded_big_endian_cloud_is_read_and_a_short_one_is_refused():
    fields = [
        SimpleNamespace(name=name, offset=offset, datatype=7) for name, offset in zip("zxy", (4, 8, 12), strict=True)
    ]
    data = np.array([[9, 3, 1, 2, 9], [9, 6, np.nan, 5, 9]], ">f4").view(np.uint8).ravel()
    cloud = SimpleNamespace(fields=fields, height=2, width=1, point_step=16, row_step=20, is_bigendian=True, data=data)
    assert decode_cloud(cloud).tolist() == [[1, 2, 3]]
    cloud.data = data[:30]
    with pytest.raises(InputError, match="shorter"):
        decode_cloud(cloud)
