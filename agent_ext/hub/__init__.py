"""The gateway: a JupyterHub service that holds the keys, relays model calls and keeps the budgets."""
