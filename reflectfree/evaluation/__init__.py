"""Measuring the product: its quality against ground truth, and its speed."""
