# How wrong the segmentation of one frame is expected to be. Pixels under the ignore mask are left out.
# A bound holds only on roads like those that it was calibrated on. If it was never calibrated, it is 1.

std_msgs/Header header           # the image's stamp and frame

float32 expected_error           # [share] of the frame's pixels that are expected to have the wrong class
float32 error_bound              # [share] the true error is at most this, with the confidence below

# Of the pixels that are called drivable, those that are not. With no such pixel, the error is 0.
# For a model with no drivable class, both are NaN.
float32 drivable_expected_error  # [share]
float32 drivable_error_bound     # [share]

float32 confidence               # [probability] with which each bound holds
float32 limit                    # [share] of expected_error, above which a frame is flagged; NaN if there is none
bool flagged                     # [flag] expected_error is above the limit; it is not debounced
