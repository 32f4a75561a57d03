"""Run a converted model on its target, and compare it with what it was made from.

`loop.py` holds the steps. A `Reference` says what is right, and a `Runtime` runs the converted
model. The references are in `modules/`, which needs torch, and in `onnx_files/`, which does not.
"""
