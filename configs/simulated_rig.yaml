# Two simulated cameras with the faults of a real rig: two clocks, two pixel grids, a late picture and a poor wire.
factor: 8
geometry: aligned

camera:
  kind: simulated_camera
  width: 320
  height: 240
  fps: 25
  delay_ms: 70
  jitter_ms: 5
  lost_frames: 0.02

events:
  kind: simulated_sensor
  width: 240
  height: 180
  drift_ppm: 100
  trigger_fps: 25   # leave it out for a rig without a wire
  inverted: true
  lost_edges: 0.02
