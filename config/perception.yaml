# Every parameter of perception_node, at its default. Copy this file and pass it as params_file:=FILE.
/**:
  ros__parameters:
    # These eight are also launch arguments. Set here, they win over the argument.
    # model: road             # a bundle's name or folder, or package.module:factory
    # answer_topic: ""        # for a bundle that listens, their node's topic; empty takes the bundle's
    # device: auto            # auto, cpu, cuda or cuda:N; cuda with no GPU is an error
    # backend: auto           # ONNX Runtime for a mobile backbone on a CPU, and otherwise torch; or torch, onnx, tensorrt
    # samples: 32             # networks sampled for each frame, 1 to 256; can change while running
    # transport: raw          # raw, compressed, or for video h264, h265, ffmpeg or foxglove
    # steering: true          # false for a camera that does not face ahead
    # require_alarm: true     # false lets the node start with a model that can raise no alarm

    autostart: true           # false leaves the node to a lifecycle manager
    precision: auto           # float16 on CUDA, the bundle's own on a CPU; or say float32, float16, or int8 for a CPU
    calibration: ""           # a folder that `bnn calibrate` wrote for this model
    seed: 0                   # chooses the sampled networks
    resample: false           # true draws new networks for each frame, from the seed and its stamp
    cpu_threads: 0            # for inference on the CPU; 0 leaves it to torch

    reliability: best_effort  # of the subscriptions, or reliable; best_effort suits any camera
    input_timeout: 1.5        # seconds with no image before it is reported; can change while running
    inference_timeout: 2.0    # seconds after which a frame has hung, if also ten times the usual; can change likewise
    warm_up_width: 640        # the camera's size, so that the first frame is on time
    warm_up_height: 480
    pixel_range: ""           # for 16-bit images, the values for black and white, such as "0:4095"
    ignore_mask: ""           # an image that is white where pixels stay out of the frame's scores, as on the bonnet

    alarm_on: either          # what raises the alarm: novelty, expected_error, or either, which is all that the model has
    expected_error_limit: 0.0 # the share of expected error above which a frame is flagged; 0 takes the model's
    alarm_raise_after: 0.3    # seconds by which flagged frames must outlast unflagged ones before the alarm rises
    alarm_clear_after: 1.0    # seconds of unflagged frames before it clears

    base_frame: base_link     # of steering and markers: on the ground, under the rear axle
    wheelbase: 0.0            # metres, for the markers; 0 takes the bundle's
    overlay_width: 640        # the most pixels across an overlay
    overlay_rate: 10.0        # the most overlays a second; can change while running
    diagnostic_name: ""       # in /diagnostics; empty takes the node's full name
    label_info: false         # true publishes the class names as a latched vision_msgs/LabelInfo
