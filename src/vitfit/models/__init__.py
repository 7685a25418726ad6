"""Loading, checkpoint formats, heads, and changes to a model's structure."""
