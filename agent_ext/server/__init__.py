"""The Jupyter server's face: the extension, and REST."""
