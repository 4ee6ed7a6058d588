# The demo's monitor of a small network that another node runs. `make demo-monitor` records the bags and adopts it.
name: sim-monitor
licence: Apache-2.0, as are the simulator and the trunk.
trained_on: A small network's masks of 48 s of empty highway by day, simulated with MetaDrive. It has seen no real road.
network: {mask_topic: /segmentation/mask/compressed}
classes:
  - {name: sky, colour: [70, 130, 180]}
  - {name: ground, colour: [90, 160, 45]}
  - {name: road, colour: [128, 64, 128], drivable: true}
  - {name: line, colour: [255, 230, 60], drivable: true}
  - {name: kerb, colour: [244, 120, 220]}
familiar: [familiar/*]
frames: 240
