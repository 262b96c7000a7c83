"""The engine for sites behind a transport that loses, delays and repeats messages."""
