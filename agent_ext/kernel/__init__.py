"""The faces inside a kernel: the magics and the widget."""
