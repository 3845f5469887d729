"""The process that hears the kernel, knows the names, and decides what is fetched."""
