"""Analysis of run records: why a search failed, and training data for a model."""
