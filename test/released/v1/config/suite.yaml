# The figures of docs/model-card.md: bnn evaluate config/suites/road.yaml --data DATA --out out/road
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
  - {score: ood.pixel.novelty.ap, min: 0.80}
  - {score: ood.pixel.novelty.fpr95, max: 0.12}
  - {score: ood.frame.novelty.auroc, input: dawn_fog, min: 0.98}
  - {score: ood.frame.mutual_information.auroc, input: dawn_fog, min: 0.95}
  - {score: segmentation.errors.entropy.ause, max: 0.12}
  - {score: shifts.unnoticed.mutual_information, max: 0}
