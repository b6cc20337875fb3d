"""The baseline, the ladder and the confirmation."""
