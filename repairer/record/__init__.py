"""A run's append-only event log, and the state that is replayed from it."""
