from stand_in_msgs.msg import FFMPEGPacket as FFMPEGPacket
