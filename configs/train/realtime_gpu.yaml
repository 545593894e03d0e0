# The shipped weights, trained on at the scale of a GPU, with endless scenes.
# For a GPU that you have for a set time: --set stages.frames.minutes=25
output: runs/realtime_gpu
start_from: shipped
compile: true
checkpoint_steps: 1000
data:
  photos:
  reuse: 8  # rendering a batch takes longer than learning from it
  size_px: 256
  speed_px: [2, 80]
stages:
  frames:
    steps: 60000
    batch: 25
    crop_px: 256
    rate: 0.0015
    losses: {log_error: 1, tau_flow: 0.1, pair_flow: 0.1, confidence: 0.05}
