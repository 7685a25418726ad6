"""Finding the copies of an image."""
