"""Tables, annotations, splits and leaks."""
