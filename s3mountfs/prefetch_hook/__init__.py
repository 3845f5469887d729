"""The folder that `run` puts on PYTHONPATH. All of it runs on Python 3.9, with the standard library alone."""
