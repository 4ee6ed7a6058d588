<?xml version="1.0"?>
<!-- One camera. Include it once for each camera, each in a namespace of its own. -->
<launch>
  <arg name="image" default="image" description="The camera's image topic; its camera_info is found beside it"/>
  <arg name="transport" default="raw" description="raw, compressed, or for video h264, h265, ffmpeg or foxglove"/>
  <arg name="model" default="road" description="A bundle's name or folder, or package.module:factory"/>
  <arg name="answer_topic" default="" description="For a bundle that listens, their node's topic; empty takes the bundle's"/>
  <arg name="device" default="auto" description="auto, cpu, cuda or cuda:N"/>
  <arg name="backend" default="auto" description="auto, torch, onnx or tensorrt"/>
  <arg name="samples" default="32" description="Networks sampled for each frame"/>
  <arg name="steering" default="true" description="Predict steering; false for a camera that does not face ahead"/>
  <arg name="require_alarm" default="true" description="false lets it start with a model that can raise no alarm"/>
  <arg name="namespace" default="/" description="The node's namespace"/>
  <arg name="params_file" default="$(find-pkg-share bnn_perception)/config/perception.yaml"
       description="Parameter file; a key set in it wins over the argument of the same name"/>
  <arg name="use_sim_time" default="false" description="Follow /clock"/>
  <arg name="respawn" default="false" description="Start the node again whenever it ends"/>
  <arg name="rviz" default="false" description="Open RViz with the shipped layout"/>

  <node pkg="bnn_perception" exec="perception_node" namespace="$(var namespace)" output="screen"
        respawn="$(var respawn)" respawn_delay="1.0">
    <remap from="image" to="$(var image)"/>
    <param name="transport" value="$(var transport)"/>
    <param name="model" value="$(var model)" type="str"/>
    <param name="answer_topic" value="$(var answer_topic)" type="str"/>
    <param name="device" value="$(var device)"/>
    <param name="backend" value="$(var backend)"/>
    <param name="samples" value="$(var samples)"/>
    <param name="steering" value="$(var steering)"/>
    <param name="require_alarm" value="$(var require_alarm)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <param from="$(var params_file)"/>
  </node>

  <node if="$(var rviz)" pkg="rviz2" exec="rviz2" namespace="$(var namespace)"
        args="-d $(find-pkg-share bnn_perception)/config/perception.rviz">
    <param name="use_sim_time" value="$(var use_sim_time)"/>
  </node>
</launch>
