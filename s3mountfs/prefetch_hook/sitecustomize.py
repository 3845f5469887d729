"""Makes PyTorch's DataLoaders announce their files, and then runs the sitecustomize that this one hides.

Every Python of a job runs this as it starts, however old, so it has to parse everywhere and import little.
Imported as a module of s3mountfs, it does nothing.
"""

import os
import sys

if not __package__ and sys.hexversion >= 0x03090000:
    from s3mountfs_prefetch.activation import activate  # type: ignore[import-not-found]

    activate()

if not __package__ and sys.hexversion >= 0x03050000:
    from importlib.machinery import PathFinder

    _here = os.path.dirname(os.path.abspath(__file__))
    _entries = [os.path.abspath(entry) for entry in sys.path]
    # Only those after ours: a sitecustomize before it has run already, and may be what started this one.
    _later = _entries[_entries.index(_here) :] if _here in _entries else _entries
    _spec = PathFinder.find_spec("sitecustomize", [entry for entry in _later if entry != _here])
    if _spec and _spec.loader:
        from importlib.util import module_from_spec

        _hidden = sys.modules["sitecustomize"] = module_from_spec(_spec)
        _spec.loader.exec_module(_hidden)
