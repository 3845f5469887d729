"""Complete listings of a prefix, now or at an earlier time, for indexes and for --as-of."""
