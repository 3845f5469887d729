"""What lies between a mount and its store: transport, credentials and faults."""
