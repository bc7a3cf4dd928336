"""Reads and changes notebooks: through the tab that has one open, or else in its file."""
