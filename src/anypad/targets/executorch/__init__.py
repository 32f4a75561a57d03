"""ExecuTorch, with its XNNPACK delegate."""
