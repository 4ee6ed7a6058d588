# The planner's decision. It is published at a fixed rate, whether or not there are inputs.

uint8 STOP=0
uint8 SLOW=1
uint8 DRIVE=2

std_msgs/Header header    # the stamp of the older of the steering and the grid, or 0 with none; frame_id is base_frame

uint8 action              # [one of the constants above]
string reason             # [text] what limits the speed most
float32 speed             # [m/s] 0 for STOP
float32 angle             # [rad] the front wheels, left positive. It holds while braking; 0 with no usable inputs

# NaN with no usable inputs.
float32 confidence        # [share of samples] within epsilon of the angle
float32 confidence_bound  # [share of samples] the Chernoff bound on its error, at 95% confidence
float32 free_distance     # [m] that all but `risk` of the paths run free, up to what stopping from cruise_speed takes
