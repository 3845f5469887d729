"""HEAD, LIST and ranged GET, with priorities, concurrency limits and the only retry loop."""
