"""From input files to a saved result."""
