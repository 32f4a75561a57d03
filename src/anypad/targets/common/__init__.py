"""What the targets share: their interface, their errors, and the export to ONNX."""
