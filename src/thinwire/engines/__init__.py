"""Engines carry the messages of a method, and the driver runs any of them to its end."""
