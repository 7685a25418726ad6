"""Training a patch head on windows that are cut around marks."""
