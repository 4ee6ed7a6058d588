inputs:
  - {path: ordinary, distribution: in, labels: {topic: /cam/labels, classes: {sky + grass: [0, 1]}, otherwise: road}}
block_seconds: 0.5
min_usable: 0.9
tolerances: {segmentation.iou.road: 0.02}
