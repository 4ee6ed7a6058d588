from stand_in_msgs.msg import TFMessage as TFMessage
