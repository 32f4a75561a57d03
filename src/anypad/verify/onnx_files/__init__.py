"""An ONNX file as the reference, or as the model to run. Nothing here needs torch."""
