# The gate of the `sim` bundle, on a map that it has not seen.
#   bnn evaluate config/suites/sim.yaml --model sim --out out/sim
name: the demo drive
inputs:
  - path: ../../bnn_perception/drives/highway_then_dirt
    topic: /camera/image/compressed
    ranges:  # The obstacle between them is left out.
      - {end: 7, distribution: in}
      - {start: 10, distribution: out}
    labels: {topic: /camera/labels/compressed, void: [5]}
    steering: {topic: /steering_label, field: position.0}

limits:
  - {score: segmentation.accuracy, distribution: in, min: 0.95}
  - {score: steering.rmse, distribution: in, max: 0.01}
  - {score: alarm.in.flagged, max: 0.10}
  - {score: alarm.out.flagged, min: 0.90}
