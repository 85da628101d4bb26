"""From a PyTorch network to ONNX."""

import nightseg.runtimes  # noqa: F401 (it turns telemetry off before onnxruntime is imported)
