"""Simulation, losses and the training loop. Never imported to process a photo."""
