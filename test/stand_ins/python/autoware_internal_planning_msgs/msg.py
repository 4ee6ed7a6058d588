from stand_in_msgs.msg import VelocityLimit as VelocityLimit
