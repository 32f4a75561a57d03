"""What an ONNX model means, by its specification. It shares no code with the rewrites."""
