model: FastestDet.onnx
output: build/int8
calibration: {data: photos/, limit: 128}
image:
  color: bgr
  resize: stretch
  embed: true # the bundle takes uint8 pixels, and divides them by 255 itself
