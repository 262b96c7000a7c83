"""Engines move messages between the halves of a method. They hold no update rule."""
