"""./dev package and ./dev bundle."""
