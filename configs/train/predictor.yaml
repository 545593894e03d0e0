# The shipped predictor, in about an hour on one CPU core:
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
  scenes: 8000  # 11 GB on disk
  speed_px: [2, 55]
  videos: []  # docs/model-card.md lists the 24 that were used
  most_pairs: 200
stages:
  frames:
    steps: 18000
    batch: 8
    crop_px: 160
    rate: 0.002
    losses: {log_error: 1, tau_flow: 0.1, confidence: 0.05}
