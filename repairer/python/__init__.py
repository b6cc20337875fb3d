"""Python source: its bytes, its functions, and what a patch does to them."""
