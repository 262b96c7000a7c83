"""The papers' experiments, and whether their claims hold."""
