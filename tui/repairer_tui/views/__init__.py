"""What the panes say. Each view turns the selection into lines, and knows no widget."""
