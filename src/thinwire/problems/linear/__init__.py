"""Linear models: their losses, their rows, their constants and their optimum."""
