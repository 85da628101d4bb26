"""The HTTP API, and the page on which to look at results, correct them and relearn."""
