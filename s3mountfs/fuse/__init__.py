"""The two drivers, which connect the operations to the kernel."""
