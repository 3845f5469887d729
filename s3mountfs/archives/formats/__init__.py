"""For each format, a module that finds the members and a module that reads one."""
