"""The float weights on PyTorch."""
