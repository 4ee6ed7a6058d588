# One message for each frame that the node took up, usable or not, and one a second in the last three states.
# Treat every state but OK, including ones added later, as "do not trust this frame".

uint8 OK=0
uint8 BLANK=1               # results were published, but all or much of the picture is black or one flat colour
uint8 FROZEN=2              # results were published, but all or much of the picture is old
uint8 REJECTED=3            # no results: the image could not be decoded
uint8 FAILED=4              # no results: inference failed, or came too late
uint8 NO_INPUT=5            # no frame: the camera has stopped
uint8 STALLED=6             # no frame: inference hangs
uint8 NO_MODEL=7            # no frame: configuring failed

std_msgs/Header header      # the image's stamp and frame; with no frame, the node's time and an empty name

uint8 state                 # [one of the constants above]
string detail               # [text] the cause, if the state is not OK; and any break in the camera's stamps or size

# Frame means, without the ignore mask. With binned steering, its measures; with neither, NaN.
float32 entropy             # [nat]
float32 mutual_information  # [nat]
float32 variation_ratio     # [share of samples]

# With no results, the score and p-value are NaN, and both flags are true.
# A network with no feature layer has no alarm: they are NaN, and both flags are false.
float32 ood_score           # [unitless] mean novelty; higher is stranger
float32 ood_p_value         # [probability] of a familiar frame scoring at least as high
bool ood_flagged            # [flag] the p-value is below the bundle's false-alarm rate
bool alarm                  # [flag] ood_flagged or Risk.flagged, as alarm_on chooses, debounced by stamp

uint32 samples              # [count] networks sampled
float32 inference_time      # [s]
float32 latency             # [s] from the image reaching the node to this message

# Since the node was configured. received = processed + dropped + rejected + at most one that is waiting
# (and, with no frame, the one in hand).
uint64 frames_received      # [count]
uint64 frames_processed     # [count]
uint64 frames_dropped       # [count] replaced by a newer frame before their turn
uint64 frames_rejected      # [count] in the state REJECTED or FAILED
