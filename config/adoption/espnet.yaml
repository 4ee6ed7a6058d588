# ESPNet (Mehta and others, MIT), trained on CamVid and exported from its published weights.
#   bnn adopt config/adoption/espnet.yaml --data DATA --out BUNDLE
name: ESPNet
network: {onnx: networks/espnet_camvid.onnx}
input: {scale: 1, mean: [110.2066, 108.3532, 104.9578], std: [18369.76, 18505.84, 17812.48], order: bgr}
classes: [sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist, unlabelled]
drivable: [road]
familiar: [camvid/train]
