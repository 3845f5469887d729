"""Files that name a dataset's objects: reading each format, and keeping the result as a catalog."""
