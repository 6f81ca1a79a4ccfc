"""Published models on real inputs, against ONNX Runtime in float. See docs/models.md."""
