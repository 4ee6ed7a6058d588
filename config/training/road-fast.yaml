# The shipped `road-fast` bundle: `road` on few pixels, in 8 bits. docs/model-card.md describes the data.
#   bnn train config/training/road-fast.yaml --data DATA --out BUNDLE
name: road-fast
licence: Non-commercial use only, as CamVid's terms require.
trained_on: >-
  468 labelled frames of CamVid (Brostow, Fauqueur and Cipolla; Cambridge, UK) and three minutes of one
  Udacity drive (California). Minutes of footage do not make a driver.

trunk:
  name: facebook/dinov2-small
  layers: [3, 6, 9, 12]
  pixels: 52136  # 266 x 196
  precision: int8

segmentation:
  classes:
    - {name: sky, colour: [70, 130, 180]}
    - {name: building, colour: [110, 90, 80]}
    - {name: pole, colour: [200, 200, 200]}
    - {name: road, colour: [128, 64, 128], drivable: true}
    - {name: pavement, colour: [244, 120, 220]}
    - {name: tree, colour: [90, 160, 45]}
    - {name: sign, colour: [240, 220, 0]}
    - {name: fence, colour: [200, 150, 110]}
    - {name: car, colour: [20, 40, 220]}
    - {name: pedestrian, colour: [230, 20, 60]}
    - {name: bicyclist, colour: [255, 130, 0]}
  void: [11]
  zooms: 8
  width: 96
  dropout: 0.2
  steps: 3000
  train:
    - {images: camvid/train, labels: camvid/trainannot, rate: 1}
  val:
    - {images: camvid/val, labels: camvid/valannot, rate: 15}
  # `val` is seven seconds of one street, which is too little for an error bound, so that takes `folds`.
  # The head never learned Udacity's camera. `harmful_error` is 1.15 times the most that it expects on that drive.
  # A 90% bound for the drivable area held on under 85% of CamVid test, so none is claimed.
  risk: {folds: 2, false_alarm_rate: 0.005, harmful_error: 0.23, drivable_bound: false}

steering:
  wheelbase: 2.85
  skip_top: 0.5
  drives:  # The log holds steering-wheel radians, and that car's steering ratio is 14.8.
    - {images: udacity/train/center, log: udacity/train/steering.csv, ratio: 14.8, every: 2}
    - {images: udacity/val/center, log: udacity/val/steering.csv, ratio: 14.8, every: 2}

novelty:
  centres: 1024
  false_alarm_rate: 0.05
