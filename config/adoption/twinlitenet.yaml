# TwinLiteNet's drivable area (Che and others, MIT), exported from its published weights. docs/own-network.md has the figures.
#   bnn adopt config/adoption/twinlitenet.yaml --data DATA --out BUNDLE
name: TwinLiteNet
network: {onnx: networks/twinlitenet.onnx}
input: {size: [640, 360], scale: 0.00392156862745098, order: rgb}
output: drivable
classes: [other, {name: road, drivable: true}]
familiar: [camvid/train]

# With 30 labelled frames, the second opinion also learns what the network always has wrong:
# labels:
#   - {path: idd/pool, every: 25, rate: 0.1, labels: {folder: idd/poolannot, classes: {road: [0]}, otherwise: other}}
# correct: true  # This publishes the second opinion's mask.
