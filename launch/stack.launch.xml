<?xml version="1.0"?>
<!-- Perception, fusion and planning for one camera. The command is wired to no actuator. -->
<launch>
  <arg name="mounting" description="The camera in base_link: 'x y z roll pitch yaw' in metres and radians, or tf"/>
  <arg name="image" default="image" description="The camera's image topic; its camera_info is found beside it"/>
  <arg name="transport" default="raw" description="raw, or compressed for IMAGE/compressed"/>
  <arg name="rectified" default="false" description="Whether the image is the rectified one"/>
  <arg name="odom" default="odom" description="The nav_msgs/Odometry topic"/>
  <arg name="path_from" default="steering" description="Whose path is checked: steering, command or odometry"/>
  <arg name="command_in" default="command_in" description="With path_from:=command, the other planner's topic"/>
  <arg name="model" default="road" description="A bundle's name or folder"/>
  <arg name="device" default="auto" description="auto, cpu, cuda or cuda:N"/>
  <arg name="samples" default="32" description="Networks sampled for each frame"/>
  <arg name="namespace" default="/" description="The nodes' namespace"/>
  <arg name="params_file" default="$(find-pkg-share bnn_perception)/config/perception.yaml"
       description="Parameter file of the perception node"/>
  <arg name="stack_params_file" default="$(find-pkg-share bnn_perception)/config/stack.yaml"
       description="Parameter file of fusion and planning; a key set in it wins over an argument"/>
  <arg name="use_sim_time" default="false" description="Follow /clock"/>
  <arg name="respawn" default="false" description="Start a node again whenever it ends"/>
  <arg name="rviz" default="false" description="Open RViz on the grid and the fan"/>

  <group>
    <include file="$(find-pkg-share bnn_perception)/launch/perception.launch.xml">
      <arg name="image" value="$(var image)"/>
      <arg name="transport" value="$(var transport)"/>
      <arg name="model" value="$(var model)"/>
      <arg name="device" value="$(var device)"/>
      <arg name="samples" value="$(var samples)"/>
      <arg name="namespace" value="$(var namespace)"/>
      <arg name="params_file" value="$(var params_file)"/>
      <arg name="use_sim_time" value="$(var use_sim_time)"/>
      <arg name="respawn" value="$(var respawn)"/>
      <arg name="rviz" value="false"/>
    </include>
  </group>

  <node pkg="bnn_perception" exec="fusion_node" namespace="$(var namespace)" output="screen"
        respawn="$(var respawn)" respawn_delay="1.0">
    <remap from="odom" to="$(var odom)"/>
    <param name="mountings" value="$(var mounting)" type="str"/>
    <param name="rectified" value="$(var rectified)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <param from="$(var stack_params_file)"/>
  </node>

  <node pkg="bnn_perception" exec="planner_node" namespace="$(var namespace)" output="screen"
        respawn="$(var respawn)" respawn_delay="1.0">
    <remap from="odom" to="$(var odom)"/>
    <remap from="command_in" to="$(var command_in)"/>
    <param name="path_from" value="$(var path_from)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <param from="$(var stack_params_file)"/>
  </node>

  <node if="$(var rviz)" pkg="rviz2" exec="rviz2" namespace="$(var namespace)"
        args="-d $(find-pkg-share bnn_perception)/config/stack.rviz">
    <param name="use_sim_time" value="$(var use_sim_time)"/>
  </node>
</launch>
