model: voice.onnx
output: build/int8
calibration: {data: speak.py:samples}
shapes:
  input: [1, 3..1000] # two ids for each phoneme, and three more
