"""Path to entry and folder to names: live, manifest and archive views behind one interface."""
