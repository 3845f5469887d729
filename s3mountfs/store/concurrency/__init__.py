"""How much runs at once: the limit on requests, threads for blocking work, and shared calls."""
