"""What a model is made of, how it is built, and how it is stored."""
