"""reduce: ten reductions over any axes."""
