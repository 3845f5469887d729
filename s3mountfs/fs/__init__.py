"""The FUSE operations class, its open handles, and the mapping of errors to errno."""
