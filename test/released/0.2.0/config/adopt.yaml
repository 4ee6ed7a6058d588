name: theirs
network: {onnx: network.onnx}
input: {scale: 0.00392156862745098, order: rgb, crop: {top: 8}, letterbox: true}
classes: [sky, grass, {name: road, drivable: true}]
familiar: [ordinary]
frames: 21
trunk: watcher
labels: [{path: ordinary, labels: {topic: /cam/labels}}]
correct: {steps: 30, width: 8}
