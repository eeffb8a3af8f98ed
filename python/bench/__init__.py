"""The Python package beside PyTorch's own sharing, and beside the bare driver."""
