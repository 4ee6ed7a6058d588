"""From predictions to a decision: the maths of fusion and planning. It needs neither ROS nor torch."""
