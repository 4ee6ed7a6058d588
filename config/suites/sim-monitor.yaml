# The gate of the `sim-monitor` bundle, on a map that it has not seen.
#   bnn evaluate config/suites/sim-monitor.yaml --model sim-monitor --out out/sim-monitor
name: the monitored demo drive
inputs:
  - path: ../../bnn_perception/drives/their_network
    topic: /camera/image/compressed
    ranges:
      - {end: 3, distribution: in}
      - {start: 6, distribution: out}
    labels: {topic: /camera/labels/compressed, void: [5]}

limits:
  - {score: segmentation.errors.error_probability.auroc, min: 0.90}
  - {score: risk.pearson, min: 0.90}
  - {score: alarm.in.flagged, max: 0.10}
  - {score: alarm.out.flagged, min: 0.90}
