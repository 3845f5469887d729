"""The bytes of a file: every way to read them, under change and under pressure."""
