<?xml version="1.0"?>
<package format="3">
  <name>bnn_perception</name>
  <version>0.2.0</version>
  <description>Steering and segmentation from a camera, with per-pixel uncertainty and an out-of-distribution alarm.</description>
  <maintainer email="maintainers@users.noreply.bnnperception.example">bnn_perception maintainers</maintainer>
  <license>Apache-2.0</license>

  <!-- torch and the other Python libraries come from scripts/install-deps. -->
  <exec_depend>bnn_msgs</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>launch_xml</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <!-- Recordings are MCAP, which Humble's `ros2 bag` plays only with this plugin. -->
  <exec_depend>rosbag2_storage_mcap</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>rviz2</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
