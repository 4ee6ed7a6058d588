<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS with room for camera frames. Its default shared-memory segment is smaller than one raw 640x480 image,
  so many are lost. Our nodes take this profile unless another is set. Select it for the camera's process:

    export FASTRTPS_DEFAULT_PROFILES_FILE=THIS_FILE   (Kilted and later: FASTDDS_DEFAULT_PROFILES_FILE)

  Each process then takes 64 MiB of /dev/shm. Other hosts stay reachable over UDP.
-->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
      <maxMessageSize>8388608</maxMessageSize>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>network</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="bnn_large_images" is_default_profile="true">
    <rtps>
      <useBuiltinTransports>false</useBuiltinTransports>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
        <transport_id>network</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
