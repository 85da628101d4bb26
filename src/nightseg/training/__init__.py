"""One training loop, the objectives that it can pursue, and the recipes that set it up."""
