"""The terminal UI. It reads a run's record and nothing else."""
