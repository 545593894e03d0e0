# The real-time network from nothing, in a few hours on one CPU core:
#   python tools/train.py --config configs/train/realtime.yaml --set data.photos=FOLDER
output: runs/realtime
architecture:
  fusion: slim
data:
  photos:
  scenes: 3000  # 4 GB on disk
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
