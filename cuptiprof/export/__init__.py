"""Results as CSV, pages, plots and traces. Nothing here needs a GPU."""
