"""The shared cache: a bucket near the nodes, between each node's disk and the origin.

An attempt to fetch a chunk asks there first, in the place that the scheduler has given it. So priorities,
batches and retries work as they do without it, and whatever goes wrong ends in a GET to the origin.
The server decides whether the cache is used (tier.py), and workers talk to it (client.py, read.py).
"""
