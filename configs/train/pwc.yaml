# PWC-Net at its published size, on true flow alone. Add a stage like those of realtime.yaml to interpolate with it.
output: runs/pwc
architecture:
  pwc: published
data:
  photos:
  scenes: 3000
stages:
  flow:
    steps: 100000
    batch: 8
    crop_px: 192
    optimiser: adam
    rate: 0.0001
    losses: {pair_flow: 1}
