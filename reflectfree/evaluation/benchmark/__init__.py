"""Timing of the product on simulated captures."""
