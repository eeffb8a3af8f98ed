"""./dev mutate."""
