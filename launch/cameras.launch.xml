<?xml version="1.0"?>
<!-- Several cameras in one process, on one model. Each has the topics and diagnostics of a node in its namespace. -->
<launch>
  <arg name="cameras" default="[front, rear]" description="Each camera's namespace"/>
  <arg name="images" default="['']" description="Each camera's image topic; by default, image in its namespace"/>
  <arg name="transport" default="raw" description="raw, compressed, or for video h264, h265, ffmpeg or foxglove"/>
  <arg name="model" default="road" description="A bundle's name or folder"/>
  <arg name="device" default="auto" description="auto, cpu, cuda or cuda:N"/>
  <arg name="backend" default="auto" description="auto, torch, onnx or tensorrt"/>
  <arg name="params_file" default="$(find-pkg-share bnn_perception)/config/perception.yaml"
       description="Parameter file, with a section such as /front/bnn_perception for one camera's calibration"/>
  <arg name="use_sim_time" default="false" description="Follow /clock"/>
  <arg name="respawn" default="false" description="Start the process again whenever it ends"/>

  <node pkg="bnn_perception" exec="cameras_node" output="screen" respawn="$(var respawn)" respawn_delay="1.0">
    <param name="cameras" value="$(var cameras)"/>
    <param name="images" value="$(var images)"/>
    <param name="transport" value="$(var transport)"/>
    <param name="model" value="$(var model)" type="str"/>
    <param name="device" value="$(var device)"/>
    <param name="backend" value="$(var backend)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <param from="$(var params_file)"/>
  </node>
</launch>
