"""The proposer that asks a language model, through the Messages API."""
