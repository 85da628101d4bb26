"""Procedural things for a street. Each stands on y = 0 at the origin, and faces +z unless it says otherwise."""
