"""Calls to a language model: the provider's API, retries and the cost limit."""
