"""Pure functions of results. Nothing here needs a GPU."""
