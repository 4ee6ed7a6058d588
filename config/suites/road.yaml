# The gate of every `road` bundle, and the figures of docs/model-card.md.
#   bnn evaluate config/suites/road.yaml --data DATA --model MODEL --out out/road
name: the public test sets
inputs:
  - path: camvid/test
    distribution: in
    rate: 1
    labels: {folder: camvid/testannot, void: [11]}
    shifts: {every: 8}
  - path: udacity/test/center
    distribution: in
    steering: {log: udacity/test/steering.csv, scale: 0.0675676}  # 1 / 14.8, the steering ratio
  # Unrelated photographs. At one in ten seconds, none shares a block of time with its neighbour.
  - path: dawn_fog
    distribution: out
    rate: 0.1
  - path: road_anomaly/frames
    distribution: out
    rate: 0.1
    anomalies: {folder: road_anomaly/frames, file: "{frame}.labels/labels_semantic.png", values: [2]}

limits:
  - {score: segmentation.miou, min: 0.60}
  - {score: segmentation.ece, max: 0.02}
  - {score: risk.coverage, min: 0.85}
  - {score: steering.rmse, max: 0.008}
  - {score: steering.coverage_90, min: 0.85}
  - {score: alarm.in.flagged, max: 0.10}
  - {score: alarm.out.flagged, input: dawn_fog, min: 0.90}
  - {score: ood.pixel.novelty.ap, min: 0.65}
