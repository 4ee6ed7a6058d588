"""From predictions to a decision: fusion, planning and what their nodes do. It needs neither ROS nor torch."""
