"""Estimation of the motion between images."""
