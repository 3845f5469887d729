"""The shared cache: a bucket near the nodes, between each node's disk and the origin.

An attempt to fetch a chunk asks there first, so priorities, batches and retries work as they do without it,
and whatever goes wrong ends in a GET to the origin. The server decides whether the cache is used (tier.py).
Workers talk to it through a wrapper around their GETs to the origin (origin.py, read.py).
"""
