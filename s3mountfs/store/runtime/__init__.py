"""What runs requests, whatever the store: the loop, the scheduler and the pools of threads."""
