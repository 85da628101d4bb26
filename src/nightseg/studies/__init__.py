"""The papers' experiments, as grids of recipes."""
