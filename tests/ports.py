"""Ports that stay free until they are used, although other tests run meanwhile.

This file is also each test's `jupyter_config.py`, so that kernels get such ports too.
"""

import socket

from jupyter_client.connect import LocalPortCache


def free_port():
    """It is left in TIME_WAIT. For a minute the system gives it to nobody, but a server may ask for it."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


LocalPortCache.find_available_port = lambda self, ip: free_port()
