"""How versions depend on each other: what one was made from, what depends on it, and why two differ."""
