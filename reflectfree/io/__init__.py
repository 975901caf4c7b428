"""Reading raw, rendered and video files, and writing results. See docs/formats.md."""
