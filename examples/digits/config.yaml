model: digits.onnx
output: build/int8
calibration: {data: calibration.npz}
validation: {data: validation.npz, labels: labels.txt}
