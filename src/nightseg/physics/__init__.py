"""Colour, invariants, and the night and camera models, as pure functions."""
