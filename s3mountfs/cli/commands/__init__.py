"""A module for each subcommand. They parse flags, call the layers below, and print."""
