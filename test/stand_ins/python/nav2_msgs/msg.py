from stand_in_msgs.msg import SpeedLimit as SpeedLimit
