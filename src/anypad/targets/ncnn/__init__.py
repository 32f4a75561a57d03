"""ncnn, through its converter pnnx."""
