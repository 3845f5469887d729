"""A CSI node driver for Kubernetes. It starts ordinary mounts, and binds them into pods.

The driver (`driver.py`) answers kubelet and keeps nothing in memory, so it can be replaced at any moment. The
mounts run in another pod, as children of the mounter (`mounter.py`), which stays until its last has ended.
"""
