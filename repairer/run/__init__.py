"""One run from start to stop: the wiring of all other parts."""
