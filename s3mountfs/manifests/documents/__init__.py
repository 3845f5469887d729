"""Manifest files: where they are, and their content as a stream of lines, cells or JSON."""
