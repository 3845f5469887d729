"""The part that announces, in the oldest Python that it supports, where s3mountfs is not installed."""

import os
import shutil
import subprocess
from pathlib import Path

from s3mountfs.prefetch_hook.s3mountfs_prefetch.activation import FOLDER
from tests.support.bare_job import OBJECTS, SAMPLES, was_announced, write_job

IMPORT_ALL = """
import importlib, importlib.util, pkgutil, sys, s3mountfs_prefetch as package
assert sys.version_info[:2] == (3, 9) and not importlib.util.find_spec("s3mountfs")
for module in pkgutil.walk_packages(package.__path__, "s3mountfs_prefetch."):
    importlib.import_module(module.name)
"""


def test_a_copy_of_the_folder_on_pythonpath_is_all_that_it_takes(s3, mount, tmp_path):
    def python(*arguments):
        command = [Path(os.environ["ENVIRONMENTS"], "bare-3.9/bin/python"), *arguments]
        result = subprocess.run(command, env={"PYTHONPATH": copy}, cwd="/", capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    s3.put_many(OBJECTS)
    mounted = mount(cache_size=0)
    copy = shutil.copytree(FOLDER, str(tmp_path / "copy"))
    python("-c", IMPORT_ALL)
    assert python(write_job(tmp_path), mounted.path) == f"{SAMPLES}\n"
    assert was_announced(mounted.stats())
