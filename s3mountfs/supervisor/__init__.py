"""The first process of a mount. It holds what must outlive the others, and replaces any that dies."""
