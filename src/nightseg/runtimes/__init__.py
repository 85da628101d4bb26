"""From pixels to coarse logits, by ONNX Runtime or PyTorch."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime is imported
