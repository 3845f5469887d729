"""Hooks into PyTorch once the program imports it. Until then this is all that is loaded.

A process can hold this package twice: from PYTHONPATH, and as part of s3mountfs. The copy that was
activated last takes over from the other.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # `typing` takes milliseconds to import.
if TYPE_CHECKING:
    from collections.abc import Mapping
    from importlib.machinery import ModuleSpec
    from types import ModuleType

FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
"""What goes on PYTHONPATH."""
_MODULE = "torch.utils.data.dataloader"


def activate() -> None:
    """From now on, every DataLoader of this process announces what it reads from our mounts."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if not hasattr(finder, "is_s3mountfs_watcher")]
    if _MODULE in sys.modules:
        _hook(sys.modules[_MODULE])
    else:
        sys.meta_path.insert(0, _ImportWatcher())


def python_path(environment: Mapping[str, str], is_on: bool = True) -> str:
    """The PYTHONPATH under which programs are activated as they start, or are not."""
    entries = environment["PYTHONPATH"].split(os.pathsep) if environment.get("PYTHONPATH") else []
    others = [entry for entry in entries if entry != FOLDER]
    return os.pathsep.join([FOLDER, *others] if is_on else others)


def _hook(module: ModuleType) -> None:
    from .notices import Guard
    from .torch_hook import install

    with Guard("cannot follow the DataLoaders of this version of PyTorch"):
        install(module._BaseDataLoaderIter)


class _ImportWatcher:
    is_s3mountfs_watcher = True

    def __init__(self) -> None:
        self._is_asking = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != _MODULE or self._is_asking:
            return None
        from importlib.util import find_spec

        self._is_asking = True
        try:
            spec = find_spec(name)
        finally:
            self._is_asking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _MODULE:  # Some loaders serve many modules.
                    _hook(module)

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec
