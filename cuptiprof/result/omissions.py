"""The codes of a result's omissions. They are stable: programs may test for them."""

NOT_MEASURED, NOT_SAMPLED, RUNS_DIFFER, THINNED = "not-measured", "not-sampled", "runs-differ", "thinned"
