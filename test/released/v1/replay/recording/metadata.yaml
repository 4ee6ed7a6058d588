rosbag2_bagfile_information:
  compression_format: ''
  compression_mode: ''
  custom_data: null
  duration:
    nanoseconds: 100000000
  files:
  - duration:
      nanoseconds: 100000000
    message_count: 32
    path: recording.mcap
    starting_time:
      nanoseconds_since_epoch: 1700000000100000000
  message_count: 32
  relative_file_paths:
  - recording.mcap
  ros_distro: rosbags
  starting_time:
    nanoseconds_since_epoch: 1700000000100000000
  storage_identifier: mcap
  topics_with_message_count:
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/steering
      offered_qos_profiles: ''
      serialization_format: cdr
      type: bnn_msgs/msg/Steering
      type_description_hash: 
        RIHS01_ce9af2029f78af062a5e7e1d802165fe72b6acce0a1c8c71d0c713344b999b08
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/status
      offered_qos_profiles: ''
      serialization_format: cdr
      type: bnn_msgs/msg/Status
      type_description_hash: 
        RIHS01_ece6c5017595fee22a4c5912b3c8c099657fa32b166d4446c899d798d52e7820
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/uncertainty/camera_info
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/CameraInfo
      type_description_hash: 
        RIHS01_b3dfd68ff46c9d56c80fd3bd4ed22c7a4ddce8c8348f2f59c299e73118e7e275
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/segmentation/camera_info
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/CameraInfo
      type_description_hash: 
        RIHS01_b3dfd68ff46c9d56c80fd3bd4ed22c7a4ddce8c8348f2f59c299e73118e7e275
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/segmentation/distribution
      offered_qos_profiles: ''
      serialization_format: cdr
      type: bnn_msgs/msg/Segmentation
      type_description_hash: 
        RIHS01_21c5efea6f6e2a4820797ed91a383274e7dc0684228dcadfb9017f9f7ebdeacc
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/segmentation/mask
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/Image
      type_description_hash: 
        RIHS01_d31d41a9a4c4bc8eae9be757b0beed306564f7526c88ea6a4588fb9582527d47
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/segmentation/confidence
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/Image
      type_description_hash: 
        RIHS01_d31d41a9a4c4bc8eae9be757b0beed306564f7526c88ea6a4588fb9582527d47
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/uncertainty/entropy
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/Image
      type_description_hash: 
        RIHS01_d31d41a9a4c4bc8eae9be757b0beed306564f7526c88ea6a4588fb9582527d47
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/uncertainty/mutual_information
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/Image
      type_description_hash: 
        RIHS01_d31d41a9a4c4bc8eae9be757b0beed306564f7526c88ea6a4588fb9582527d47
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/uncertainty/variation_ratio
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/Image
      type_description_hash: 
        RIHS01_d31d41a9a4c4bc8eae9be757b0beed306564f7526c88ea6a4588fb9582527d47
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/uncertainty/novelty
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/Image
      type_description_hash: 
        RIHS01_d31d41a9a4c4bc8eae9be757b0beed306564f7526c88ea6a4588fb9582527d47
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/markers
      offered_qos_profiles: ''
      serialization_format: cdr
      type: visualization_msgs/msg/MarkerArray
      type_description_hash: 
        RIHS01_86cb8800b6fb05b5eff1abd7a56f62a5641d3ae9a1c29e78e67e704f1d067dcf
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/overlay/camera_info
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/CameraInfo
      type_description_hash: 
        RIHS01_b3dfd68ff46c9d56c80fd3bd4ed22c7a4ddce8c8348f2f59c299e73118e7e275
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/overlay/segmentation/compressed
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/CompressedImage
      type_description_hash: 
        RIHS01_15640771531571185e2efc8a100baf923961a4d15d5569652e6cb6691e8e371a
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/overlay/uncertainty/compressed
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/CompressedImage
      type_description_hash: 
        RIHS01_15640771531571185e2efc8a100baf923961a4d15d5569652e6cb6691e8e371a
  - message_count: 2
    topic_metadata:
      name: /bnn_perception/overlay/novelty/compressed
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/CompressedImage
      type_description_hash: 
        RIHS01_15640771531571185e2efc8a100baf923961a4d15d5569652e6cb6691e8e371a
  version: 8
