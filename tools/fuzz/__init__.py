"""./dev fuzz."""
