"""Strategies: each says which node to expand next, and what to prune."""
