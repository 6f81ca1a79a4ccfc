model: build/margin.onnx
output: build/margin
calibration: {data: ../digits/calibration.npz}
plugins: [margin.py]
