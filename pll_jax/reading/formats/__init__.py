"""File readers, one for each format."""
