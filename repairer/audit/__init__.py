"""Learning from records: why a search went as it did, and data for training a model."""
