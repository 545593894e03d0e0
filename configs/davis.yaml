# An iniVation DAVIS: frames and events from one chip, so there is nothing to synchronise or calibrate.
factor: 8

camera:
  kind: davis
  # serial: "00000411"       # needed only if several are connected
  # exposure_us: 4000        # automatic if it is left out; a short, fixed exposure gives the sharpest result
  # fps: 25
  # colour: false            # grey frames from a colour model
  # noise_filter_us: 2000    # drop the events that had no neighbour in this time
  # hot_pixels: [[12, 200]]  # [x, y]; `a2of-stream doctor` lists them
  # biases:                  # [coarse, fine]
  #   On: [6, 63]
  #   Off: [4, 168]
