"""Training one model or many: runs, sweeps, searches, comparisons and federations."""
