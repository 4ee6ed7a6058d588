cmake_minimum_required(VERSION 3.16)
project(bnn_msgs)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

# The ROS wheels on PyPI name include folders of the machine that built them, which CMake refuses.
get_directory_property(imported IMPORTED_TARGETS)
foreach(target IN LISTS imported)
  get_target_property(includes ${target} INTERFACE_INCLUDE_DIRECTORIES)
  if(includes MATCHES "(^|;)/opt/python/")
    list(FILTER includes EXCLUDE REGEX "^/opt/python/")
    set_property(TARGET ${target} PROPERTY INTERFACE_INCLUDE_DIRECTORIES "${includes}")
  endif()
endforeach()

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/Decision.msg
  msg/Segmentation.msg
  msg/Status.msg
  msg/Steering.msg
  DEPENDENCIES std_msgs
)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
