"""A run's settings, from flags, environment variables and the repository's files."""
