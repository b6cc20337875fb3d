"""The proposer, reviewer and test writer that ask a language model."""
