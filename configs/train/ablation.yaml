# A narrow paper network, small enough to compare its switches on a CPU (docs/benchmarks.md).
output: runs/ablation
architecture:
  network: paper
  width: 0.125
  masks: anisotropic
  pwc: small  # IFNet learns too slowly to find the flow alone in so few steps
validation_pairs: 200
data:
  photos:
  scenes: 1000
  size_px: 64
  speed_px: [2, 10]
stages:
  flow:
    steps: 500
    crop_px: 64
    rate: 0.003
    losses: {pair_flow: 1}
  frames:
    steps: 600
    batch: 8
    crop_px: 64
    rate: 0.001
    losses: {consistency: 1, reconstruction: 1, warping: 0.8, smoothness: 0.8}
