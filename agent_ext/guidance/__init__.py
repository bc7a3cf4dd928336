"""Markdown that guides the agent: instructions, prompt templates, work packs and skills.

Everything here reads files, so call it off the event loop.
"""
