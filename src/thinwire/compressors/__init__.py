"""Vector, message, bytes, and back again. Each compressor knows its variance."""
