model: ../digits/digits.onnx
output: build/sigma_ranges
calibration: {data: ../digits/calibration.npz}
passes:
  - use: sigma_ranges.py:SigmaRanges
    after: fold_ranges
    options: {sigmas: 5}
