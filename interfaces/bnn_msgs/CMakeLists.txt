cmake_minimum_required(VERSION 3.16)
project(bnn_msgs)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)
include(wheels.cmake)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/Decision.msg
  msg/Risk.msg
  msg/Segmentation.msg
  msg/Status.msg
  msg/Steering.msg
  DEPENDENCIES std_msgs
)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
