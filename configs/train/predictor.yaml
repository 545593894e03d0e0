# The shipped predictor is this run, from the weights of a shorter one. It takes an hour on one CPU core:
#   python tools/train.py --config configs/train/predictor.yaml --set data.photos=FOLDER --set "data.videos=[a.mp4, b.mp4]"
output: runs/predictor
architecture:
  network: predictor
start_from: shipped  # the interpolator's PWC-Net
checkpoint_steps: 500
validation_steps: 2000
validation_pairs: 64
data:
  photos:
  photos_weight: 3
  scenes: 3000  # 4 GB on disk
  speed_px: [2, 55]
  videos: []  # docs/model-card.md lists the 24 that were used
  most_pairs: 200
stages:
  frames:
    steps: 8000
    batch: 8
    crop_px: 160
    rate: 0.0015
    losses: {log_error: 1, tau_flow: 0.1, confidence: 0.05}
