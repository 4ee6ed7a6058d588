# The shipped `road-fast` bundle: `road`, distilled into a mobile backbone. docs/model-card.md describes the data.
#   bnn train config/training/road-fast.yaml --data DATA --out BUNDLE
name: road-fast
licence: Non-commercial use only. The trunk began as timm's MobileNetV3-Large (Apache-2.0).
trained_on: The footage of its teacher.

distil:
  teacher: road
  frames:  # CamVid is listed twice, to have two thirds of the views. No `val` frame is among them.
    - camvid/train
    - camvid/train
    - {path: udacity/train/center, every: 2}
  views: 3400
  steps: 6000

trunk:
  pixels: 168960  # 480 x 352

segmentation:
  void: [11]
  train:
    - {images: camvid/train, labels: camvid/trainannot, rate: 1}
  val:
    - {images: camvid/val, labels: camvid/valannot, rate: 15}
  # `val` is seven seconds of one street, which sets no error bound.
  # The head never learned Udacity's camera. `harmful_error` is 1.15 times the most that it expects on that drive.
  risk: {false_alarm_rate: 0.005, harmful_error: 0.25}

steering:
  skip_top: 0.5
  drives:
    - {images: udacity/train/center, log: udacity/train/steering.csv, ratio: 14.8, every: 2}
    - {images: udacity/val/center, log: udacity/val/steering.csv, ratio: 14.8, every: 2}
