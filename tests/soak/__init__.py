"""Readers check every byte against a model, while everything that can go wrong does.

`python -m tests.soak --minutes 15` runs many of them. tests/test_stateful.py runs one, step by step.
"""
