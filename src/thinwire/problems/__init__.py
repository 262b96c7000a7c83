"""Objectives spread over clients: their losses, gradients and constants."""
