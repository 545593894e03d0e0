# A Prophesee event camera with an ordinary camera. docs/two-camera-rig.md leads from the wiring to a stream.
factor: 8
geometry: calibration.yaml   # `a2of-stream calibrate --config prophesee_rgb.yaml` writes it
# scale: 0.5                 # for a slower GPU

camera:
  kind: opencv
  device: /dev/video0        # or its number, or an rtsp:// URL
  # fourcc: MJPG
  # width: 1280
  # height: 720
  # fps: 30
  # exposure_us: 4000        # a short, fixed exposure gives the sharpest result

# A Basler camera instead, which can also drive the trigger wire:
# camera:
#   kind: basler
#   fps: 30
#   exposure_us: 4000
#   gain: 6                  # dB
#   exposure_line: Line2

events:
  kind: neuromorphic         # or metavision, if OpenEB or the Metavision SDK is installed
  # serial: "00050423"
  # biases: {diff_on: 20, diff_off: 20}
  # max_events_per_s: 30000000
  # hot_pixels: [[12, 200]]  # [x, y]; `a2of-stream doctor` lists them

# The frames are timed by the trigger wire if there is one, and otherwise by their arrival.
sync:
  # search_ms: 600           # a network camera's frames can take longer than the default of 250 ms to arrive
