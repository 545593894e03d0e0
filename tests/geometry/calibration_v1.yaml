# An a2of-stream calibration.
version: 1
sensor:
  width: 64
  height: 48
  k1: -0.1
  k2: 0.02
  centre_offset_px: [0.5, 0.5]
frame:
  width: 120
  height: 90
  k1: 0.05
  k2: 0.0
  centre_offset_px: [0.5, -0.5]
homography:
- [-1.5, 0.0, 108.0]
- [0.0, 1.5, 8.0]
- [0.0, 0.0, 1.0]
