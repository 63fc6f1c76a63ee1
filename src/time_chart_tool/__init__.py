"""Where the time goes, which rank holds the job back, and what changed, from PyTorch profiler traces."""
