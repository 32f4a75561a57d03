"""New ONNX nodes, in the forms that the model's opset and the target take."""
