"""Keeping both ends in step over a transport that loses, delays and repeats messages."""
