from stand_in_msgs.msg import CompressedVideo as CompressedVideo
