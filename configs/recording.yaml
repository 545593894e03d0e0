# A recording played at its own pace, as if it were live:
#   a2of-stream run --config recording.yaml --set camera.path=FILE
factor: 8

camera:
  kind: recording
  # path: clip.aedat4
  # loop: true
