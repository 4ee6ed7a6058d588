# `road`, calibrated to the simulator's camera, on maps that it was not calibrated on: make calibration-check
name: unseen maps, after calibration
inputs:
  - path: unseen/*
    rate: 2
    ranges:
      - {end: 8, distribution: in}
      - {start: 8, distribution: out}

limits:
  - {score: alarm.in.flagged, max: 0.10}
  - {score: alarm.out.flagged, min: 0.90}
