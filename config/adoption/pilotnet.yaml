# The PilotNet of naokishibuya/car-behavioral-cloning (MIT). It learned in Udacity's simulator, and is poor on real roads.
#   bnn adopt config/adoption/pilotnet.yaml --data DATA --out BUNDLE
name: PilotNet
network: {onnx: networks/pilotnet.onnx}
input: {scale: 1, order: yuv, crop: {top: 0.375, bottom: 0.156}}
steering: {unit: normalised, lock: 25, ratio: -1, wheelbase: 2.85}  # From -1 to 1, and right is positive.
familiar:  # The log calibrates the interval.
  - {path: udacity/train/center, steering: {log: udacity/train/steering.csv, ratio: 14.8}}
