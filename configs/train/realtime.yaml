# The stages behind the shipped interpolator, in about seven hours on one CPU core:
#   python tools/train.py --config configs/train/realtime.yaml --set data.photos=FOLDER --set "data.videos=[a.mp4, b.mp4]"
output: runs/realtime
architecture:
  fusion: slim
checkpoint_steps: 500
validation_steps: 2000
validation_pairs: 64
data:
  photos:
  photos_weight: 2.3
  scenes: 8000  # 11 GB on disk
  speed_px: [2, 55]
  videos: []  # docs/model-card.md lists the 24 that were used
  most_pairs: 200
stages:
  flow:
    steps: 2000
    batch: 6
    crop_px: 192
    rate: 0.003
    decay_share: 0.3
    losses: {pair_flow: 1}
  frames:
    steps: 40000
    batch: 6
    crop_px: 160
    rate: 0.0015
    losses: {log_error: 1, tau_flow: 0.05, pair_flow: 0.08}
  finish:
    steps: 22300  # 103 minutes
    batch: 8
    crop_px: 160
    rate: 0.0012
    decay_share: 0.41
    losses: {log_error: 1, tau_flow: 0.04, pair_flow: 0.06, confidence: 0.05}
