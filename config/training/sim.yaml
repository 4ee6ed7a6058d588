# The shipped `sim` bundle, from simulated highway drives alone. `make sim-bundle` records them and runs:
#   bnn train config/training/sim.yaml --data DRIVES --out BUNDLE
name: sim
licence: Apache-2.0, as are the simulator and the trunk.
trained_on: >-
  Four minutes of an empty, marked highway by day, simulated with MetaDrive. It has seen no real road.
block_seconds: 60  # Longer than a drive, so that calibration holds out whole maps.

trunk:
  name: facebook/dinov2-small
  layers: [3, 6, 9, 12]
  pixels: 35280  # 252 x 140

segmentation:
  classes:
    - {name: sky, colour: [70, 130, 180]}
    - {name: ground, colour: [90, 160, 45]}
    - {name: road, colour: [128, 64, 128], drivable: true}
    - {name: line, colour: [255, 230, 60], drivable: true}
    - {name: kerb, colour: [244, 120, 220]}
  void: []  # An obstacle's label would be an error: the bundle must never have seen one.
  mirror: false
  width: 128
  steps: 800
  distance_term: {deviation: 12}  # So plain a world makes the head very sure. Chosen in closed loop, on seeds from 5000.
  train:
    - {bags: train/*, labels_topic: /camera/labels/compressed, every: 4}
  val:
    - {bags: val/*, labels_topic: /camera/labels/compressed, every: 4}
  risk: {folds: 2, false_alarm_rate: 0.01}  # The eight maps of `val` are too few for an error bound.

steering:
  wheelbase: 2.469
  mirror: false  # The mirror image would drive on the left.
  skip_top: 0.35
  steps: 1200
  drives:
    - {bags: "*/*", steering_topic: /steering_label, field: position.0, every: 2}

novelty:
  centres: 1024
  false_alarm_rate: 0.01
