"""From pictures to results and their files: sizing, tiles and enlargement, above any runtime."""
