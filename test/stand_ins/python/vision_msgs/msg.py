from stand_in_msgs.msg import BoundingBox2D as BoundingBox2D
from stand_in_msgs.msg import Detection2D as Detection2D
from stand_in_msgs.msg import Detection2DArray as Detection2DArray
from stand_in_msgs.msg import ObjectHypothesis as ObjectHypothesis
from stand_in_msgs.msg import ObjectHypothesisWithPose as ObjectHypothesisWithPose
