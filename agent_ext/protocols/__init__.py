"""Adapters that let other programs use the engine, each in its own protocol."""
