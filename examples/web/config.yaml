model: ../digits/digits.onnx
output: build
target: wasm
shapes: {image: [1, 1, 8, 8]}
calibration: {data: ../digits/calibration.npz}
