"""From pixels to coarse logits, by ONNX Runtime or PyTorch."""
