# Merge this into Nav2's parameters. It needs `nav2: true` on bnn_fusion.
local_costmap:
  local_costmap:
    ros__parameters:
      plugins: [obstacle_layer, bnn_layer, inflation_layer]  # your own list, with bnn_layer before the inflation
      bnn_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        combination_method: 1          # the maximum, so it never frees what another layer blocks
        # Nav2 measures heights in the costmap's frame, so on a hill any ordinary limit would drop the points. Every
        # point of this cloud is an obstacle. Both the layer and the source have limits, and both must be wide.
        min_obstacle_height: -10000.0
        max_obstacle_height: 10000.0
        observation_sources: camera
        camera:
          topic: /bnn_fusion/obstacles
          data_type: PointCloud2
          marking: true
          clearing: true               # along the ray to each point
          min_obstacle_height: -10000.0
          max_obstacle_height: 10000.0
          obstacle_max_range: 20.0
          raytrace_max_range: 30.0
          expected_update_rate: 1.0    # seconds; the costmap counts as stale after longer

# Only if a Nav2 lifecycle manager is to start the perception node, which then needs `autostart: false`.
lifecycle_manager_perception:
  ros__parameters:
    node_names: [bnn_perception]
    autostart: true
    bond_timeout: 0.0                  # the node makes no bond; Nav2 refuses the integer 0
