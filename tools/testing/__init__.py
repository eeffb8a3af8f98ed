"""./dev test."""
