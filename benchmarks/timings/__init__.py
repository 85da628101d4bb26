"""The sections of `speed.py`. Each is a function that returns a table."""
