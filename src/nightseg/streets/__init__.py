"""A generator of rendered streets with exact masks. Lengths are in metres, with x right, y up and z ahead."""
