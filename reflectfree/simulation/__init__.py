"""Simulated scenes and captures, for training, tests and the benchmark."""
