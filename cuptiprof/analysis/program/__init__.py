"""What a traced program did: its steps, its gaps, and its kernels' sampled counters."""
