"""What the fusion and planner nodes do with their messages. It needs no ROS, so a replay runs the same code."""
