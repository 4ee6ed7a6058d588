"""The nodes and their harness: the only code that imports rclpy."""
