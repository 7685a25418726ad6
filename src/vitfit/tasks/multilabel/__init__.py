"""Several labels an image, each decided on its own."""
