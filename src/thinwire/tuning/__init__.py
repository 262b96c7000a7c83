"""Many runs: grids, sweeps and the search for a step."""
