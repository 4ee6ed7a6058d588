<?xml version="1.0"?>
<!-- An example to copy: a front camera that steers, and a rear one that only segments. -->
<launch>
  <arg name="front_image" default="/front/image_raw" description="The front camera's image topic"/>
  <arg name="rear_image" default="/rear/image_raw" description="The rear camera's image topic"/>
  <arg name="front_model" default="road" description="The front camera's bundle"/>
  <arg name="rear_model" default="road" description="The rear camera's bundle"/>
  <arg name="use_sim_time" default="false" description="Follow /clock"/>
  <arg name="respawn" default="false" description="Start a node again whenever it ends"/>

  <!-- Each group keeps its arguments from leaking into the next include. -->
  <group>
    <include file="$(find-pkg-share bnn_perception)/launch/perception.launch.xml">
      <arg name="namespace" value="front"/>
      <arg name="image" value="$(var front_image)"/>
      <arg name="model" value="$(var front_model)"/>
      <arg name="use_sim_time" value="$(var use_sim_time)"/>
      <arg name="respawn" value="$(var respawn)"/>
    </include>
  </group>
  <group>
    <include file="$(find-pkg-share bnn_perception)/launch/perception.launch.xml">
      <arg name="namespace" value="rear"/>
      <arg name="image" value="$(var rear_image)"/>
      <arg name="model" value="$(var rear_model)"/>
      <arg name="steering" value="false"/>
      <arg name="use_sim_time" value="$(var use_sim_time)"/>
      <arg name="respawn" value="$(var respawn)"/>
    </include>
  </group>
</launch>
