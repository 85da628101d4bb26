"""Fused CIConv for CPU and GPU. Both evaluate `physics.formulas`."""
