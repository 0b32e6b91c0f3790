"""What every measurement shares: the job, start-up, the measuring loop, the cache policy, and timing."""
