"""Helpers with no knowledge of images."""
