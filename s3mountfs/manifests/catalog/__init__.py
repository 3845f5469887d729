"""The parsed form of manifests: a sorted tree of paths that stays on disk."""
