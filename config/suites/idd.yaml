# Roads unlike the training data, with coarser labels. docs/model-card.md gives the figures.
#   bnn evaluate config/suites/idd.yaml --data DATA --out out/idd
name: IDD Lite
inputs:
  - path: idd/test
    distribution: out
    rate: 0.1  # These are unrelated stills.
    labels:
      folder: idd/testannot
      classes:  # Classes that are joined by + are scored as one.
        road: [0]
        pavement: [1]
        pedestrian + bicyclist: [2]
        car: [3]
        pole + sign + fence: [4]
        building + tree: [5]
        sky: [6]
