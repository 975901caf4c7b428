"""Network blocks, their weights, and where they run."""
