from stand_in_msgs.msg import Control as Control
