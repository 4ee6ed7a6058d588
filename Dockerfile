# ROS 2 Jazzy with CUDA. This file has never been built: see docs/vehicle.md.
# On x86-64, torch from PyPI brings CUDA's libraries with it, and the NVIDIA Container Toolkit adds the host's driver.
FROM ros:jazzy-ros-base
SHELL ["/bin/bash", "-c"]
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility PIP_NO_CACHE_DIR=1
WORKDIR /ws

# The dependencies come first, so that a change to the code does not download them again.
COPY package.xml src/bnn_perception/
COPY interfaces src/bnn_perception/interfaces
RUN apt-get update && apt-get install -y --no-install-recommends python3-dev python3-venv \
    && rosdep install --from-paths src src/bnn_perception/interfaces --ignore-src --rosdistro jazzy -y \
    && rm -rf /var/lib/apt/lists/*
COPY requirements src/bnn_perception/requirements
COPY scripts src/bnn_perception/scripts
RUN python3 -m venv --system-site-packages /opt/bnn-venv
ENV PATH=/opt/bnn-venv/bin:$PATH
RUN src/bnn_perception/scripts/install-deps

COPY . src/bnn_perception
RUN source /opt/ros/jazzy/setup.bash && python -m colcon build --base-paths src src/bnn_perception/interfaces
# The doctor fails the build if the node could not run. It also downloads the backbone, so the image needs no network.
RUN source install/setup.bash && python -m bnn_perception doctor --device cpu

ENV FASTRTPS_DEFAULT_PROFILES_FILE=/ws/install/bnn_perception/share/bnn_perception/config/fastdds_large_images.xml
ENTRYPOINT ["/bin/bash", "-c", "source /ws/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "bnn_perception", "perception.launch.xml", "device:=cuda"]
