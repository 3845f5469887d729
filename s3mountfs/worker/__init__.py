"""A worker process: it fetches chunks, keeps them, writes them to the disk, and hands them to the kernel."""
