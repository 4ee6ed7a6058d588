# The class distribution and uncertainty of one frame, in one message, for fusion.
# The maps are row-major, cover the whole image, and may be coarser than it.

std_msgs/Header header        # the image's stamp and frame

uint32 image_height           # [pixels] the camera's size
uint32 image_width            # [pixels]
uint32 height                 # [pixels] the maps' size
uint32 width                  # [pixels]

string[] class_names          # [text] in the order of the mask's values
bool[] drivable               # [flag] for each class

float32[] probabilities       # [probability] classes x height x width: the predictive mean
float32[] entropy             # [nat] height x width: total uncertainty
float32[] mutual_information  # [nat] height x width: the epistemic part of the entropy
float32[] novelty             # [unitless] height x width: cosine distance from the training features. Empty with no feature layer
float32 novelty_limit         # [unitless] familiar footage hardly ever reaches this novelty. 0 with no feature layer
