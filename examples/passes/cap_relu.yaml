model: ../digits/digits.onnx
output: build/cap_relu
calibration: {data: ../digits/calibration.npz}
passes:
  - use: cap_relu.py:CapRelu
    after: infer_shapes
    options: {cap: 4}
