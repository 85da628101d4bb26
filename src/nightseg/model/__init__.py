"""How a PyTorch network is built and stored."""
