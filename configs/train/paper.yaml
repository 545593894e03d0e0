# A²OF as published, for four GPUs. Give it high-rate video, such as GoPro or Adobe240:
#   torchrun --nproc-per-node 4 tools/train.py --config configs/train/paper.yaml --set "data.videos=[a.mp4, b.mp4]"
output: runs/paper
architecture:
  network: paper
  masks: anisotropic  # the paper's ablations: linear, scalar
checkpoint_steps: 1000
data:
  videos: []
  skip: 7
  size_px: 384
stages:
  frames:
    steps: 200000  # the paper counts 500 epochs
    batch: 7
    crop_px: 384
    optimiser: adam
    rate: 0.0001
    schedule: steps
    # Its other ablation is `consistency: 0`.
    losses: {consistency: 1, reconstruction: 1, perceptual: 0.2, warping: 0.8, smoothness: 0.8}
