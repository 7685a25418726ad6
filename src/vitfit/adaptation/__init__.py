"""Moving a model to a new grid, patch, channels or classes, and self-distillation."""
