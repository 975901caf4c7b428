"""Batch processing of a directory: discover, group, process, record and report."""
