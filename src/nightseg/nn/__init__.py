"""Networks, as representations, encoders and heads that compose freely."""
