# A simulated camera that gives frames and events, for trying things out with no hardware.
factor: 8

camera:
  kind: simulator
  # width: 346
  # height: 260
  # colour: true
  # fps: 25
  # moving_camera: false
  # object_size: 1
