"""report.html: the page for reviewing and correcting a batch, and its assets."""
