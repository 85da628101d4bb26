"""Pictures, masks, video, class lists and data sets. Nothing here imports PyTorch."""
