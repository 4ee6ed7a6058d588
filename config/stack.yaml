# Every parameter of fusion_node and planner_node, at its default. Copy this file and pass it as stack_params_file:=FILE.
/**/bnn_fusion:
  ros__parameters:
    cameras: [bnn_perception]  # the names of the perception nodes
    # These two are also launch arguments. Set here, they win over the argument.
    # mountings: [""]          # for each camera, "x y z roll pitch yaw" in base_frame, or "tf"
    # rectified: [false]       # whether the images are rectified: one flag, or one for each camera

    base_frame: base_link      # on the ground, under the rear axle
    odom_frame: odom           # the odometry's frame, and the grids'
    resolution: 0.25           # metres across a cell
    max_range: 30.0            # metres from the rear axle that the grid reaches
    min_range: 0.0             # metres from a camera within which a bonnet hides the ground
    memory: 3.0                # seconds in which free ground loses half its certainty
    max_age: 0.4               # seconds behind another camera from which one is dead, and its ground is not free
    pitch_uncertainty: 0.035   # radians of slope, dive and mounting error that the picture may not show
    novelty_limit: 0.0         # from this novelty a cell is never free; 0 takes the bundle's
    input_timeout: 1.5         # seconds with no frame before a diagnostic error
    nav2: false                # true publishes blocked and novel cells on ~/obstacles

/**/bnn_planner:
  ros__parameters:
    # This is also a launch argument. Set here, it wins over the argument.
    # path_from: steering      # whose path is checked: steering (the network's), command (command_in) or odometry

    command_type: twist        # of command_in: twist, twist_stamped or ackermann
    perception: bnn_perception # the front camera's node
    fusion: bnn_fusion         # the node that makes the grid
    base_frame: base_link
    odom_frame: odom
    rate: 20.0                 # commands a second
    input_timeout: 0.5         # seconds after which an input is stale, and the command zero

    wheelbase: 2.7             # metres
    vehicle_width: 1.8
    vehicle_front: 3.6         # from the rear axle to the front bumper
    vehicle_rear: 0.9          # from the rear axle to the rear bumper
    blind_range: 6.0           # unknown cells this near the rear axle are passed, or further if the cameras need it
    max_blind_range: 12.0      # stop if the cameras see the ground only from further than this
    max_angle: 0.6             # the front wheels' limit, in radians

    cruise_speed: 8.0          # the most, in m/s
    slow_speed: 3.0            # the most while the samples disagree or the alarm is up
    deceleration: 4.0          # the braking to plan with, in m/s^2
    max_lateral_acceleration: 3.0  # the most in a bend, in m/s^2
    reaction_time: 0.4         # seconds from an image to the brakes biting
    margin: 2.5                # metres to leave before the end of the free road
    risk: 0.25                 # the share of steering angles, half on each side, that is not checked

    epsilon: 0.03              # radians within which a sample agrees with the chosen angle
    slow_confidence: 0.7       # slow below this share of agreeing samples
    stop_confidence: 0.4       # stop below this share
    on_alarm: slow             # or stop, or ignore

    nav2: false                # true also publishes a plain Twist on ~/cmd_vel
    ackermann: false           # true also publishes AckermannDriveStamped on ~/ackermann
    autoware: false            # true also publishes Autoware's Control on ~/control_cmd
    nav2_speed_limit: false    # true also publishes Nav2's SpeedLimit on ~/speed_limit, as a share of cruise_speed
    autoware_velocity_limit: false  # true also publishes Autoware's VelocityLimit on ~/velocity_limit
