# Roads unlike the training data, with coarser labels. docs/model-card.md gives the figures.
#   bnn evaluate config/suites/idd.yaml --data DATA --out out/idd
name: IDD Lite
inputs:
  - path: idd/test
    distribution: out
    rate: 0.1  # These are unrelated stills.
    labels:
      folder: idd/testannot
      classes:  # Classes that share a value are scored as one.
        road: [0]
        pavement: [1]
        pedestrian: [2]
        bicyclist: [2]
        car: [3]
        pole: [4]
        sign: [4]
        fence: [4]
        building: [5]
        tree: [5]
        sky: [6]
