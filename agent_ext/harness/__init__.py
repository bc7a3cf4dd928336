"""Governance: the one gate that every call passes, and what it consults."""
