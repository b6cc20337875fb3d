"""Sources of candidate patches."""
