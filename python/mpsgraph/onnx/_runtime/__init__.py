"""What stands around `InferenceSession` in ONNX Runtime's Python interface."""
