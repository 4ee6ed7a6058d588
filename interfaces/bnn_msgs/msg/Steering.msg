# The predicted front-wheel angle for one frame, left positive.
# The prediction is an equal mixture of the Gaussians N(samples[t], sample_variances[t]).

std_msgs/Header header      # the image's stamp; frame_id is the node's base_frame

float32 mean                # [rad] the mean of samples
float32 aleatoric_variance  # [rad^2] noise that more data would not remove: the mean of sample_variances
float32 epistemic_variance  # [rad^2] the networks' disagreement: the variance of samples
float32[] samples           # [rad] each network's mean
float32[] sample_variances  # [rad^2] each network's noise
