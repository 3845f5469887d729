"""What the formats share to get from a row to the files that it names."""
