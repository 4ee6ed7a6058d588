# Merge this into Nav2's parameters. It needs `nav2: true` on bnn_fusion.
local_costmap:
  local_costmap:
    ros__parameters:
      plugins: [obstacle_layer, bnn_layer, inflation_layer]  # your own list, with bnn_layer before the inflation
      bnn_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        combination_method: 1          # the maximum, so it never frees what another layer blocks
        observation_sources: camera
        camera:
          topic: /bnn_fusion/obstacles
          data_type: PointCloud2
          marking: true
          clearing: true               # along the ray to each point
          min_obstacle_height: 0.0
          max_obstacle_height: 2.0     # the points are 0.5 m above base_link, and this is measured in the odometry's frame
          obstacle_max_range: 20.0
          raytrace_max_range: 30.0
          expected_update_rate: 1.0    # seconds; the costmap counts as stale after longer
