"""Results as message fields: nested dicts that rclpy and rosbags can both be filled from. It imports neither."""
