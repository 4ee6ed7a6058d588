<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS for live replays, tests and ROS_LOCALHOST_ONLY: shared memory that fits camera frames, and nothing beyond this host. -->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
      <maxMessageSize>8388608</maxMessageSize>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>loopback</transport_id>
      <type>UDPv4</type>
      <interfaceWhiteList>
        <address>127.0.0.1</address>
      </interfaceWhiteList>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="bnn_loopback" is_default_profile="true">
    <rtps>
      <useBuiltinTransports>false</useBuiltinTransports>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
        <transport_id>loopback</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
