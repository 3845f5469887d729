"""How the part that announces gets into a job's Python. tests/real has it with PyTorch itself."""

import os
import pkgutil
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest

from s3mountfs.prefetch_hook.s3mountfs_prefetch.activation import FOLDER
from tests.support import run_python
from tests.support.bare_job import OBJECTS, SAMPLES, was_announced, write_job
from tests.support.processes import children_of, kill_all

SHOW_PATH = ["sh", "-c", 'echo "${PYTHONPATH-unset}"']


@pytest.fixture
def job(s3, tmp_path):
    s3.put_many(OBJECTS)
    return write_job(tmp_path)


def python(code, *folders):
    """With nothing but these folders on its PYTHONPATH."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True, cwd="/")
    assert not result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize("flags", [[], ["--prefetch", "off"]])
def test_run_without_a_source_serves_the_mounts_that_exist(mount, cli, job, flags):
    mounted = mount(cache_size=0)
    result = cli("run", *flags, "--", "sh", "-c", '"$@"', "sh", sys.executable, job, mounted.path, check=True)
    assert (result.stdout, result.stderr) == (f"{SAMPLES}\n", "")
    assert was_announced(mounted.stats()) == (not flags)


def test_run_with_a_source_puts_the_folder_first_unless_prefetch_is_off(s3, cli, tmp_path):
    s3.put("a", "a")
    run = ("run", s3.source(), tmp_path, "--endpoint-url", s3.url)
    theirs = os.environ.get("PYTHONPATH", "/theirs")
    assert cli(*run, "--", *SHOW_PATH, env={"PYTHONPATH": theirs}).stdout == f"{FOLDER}:{theirs}\n"
    inherited = {"PYTHONPATH": f"{FOLDER}:{theirs}"}
    assert cli(*run, "--prefetch", "off", "--", *SHOW_PATH, env=inherited).stdout == f"{theirs}\n"


def test_without_a_source_the_flags_of_a_mount_are_refused(cli):
    result = cli("run", "--cache-size", "1G", "--", "true")
    assert result.returncode == 2 and "--cache-size is for a new mount" in result.stderr


@pytest.mark.parametrize("prefetch", ["auto", "off"])
def test_mount_activates_its_process_and_the_children_of_its_block(s3, sandbox, job, prefetch):
    code = """
        import os, subprocess, sys, s3mountfs
        source, url, folder, prefetch = sys.argv[1:]
        check = "import torch.utils.data.dataloader as m\\n"
        check += "print(bool(vars(m._BaseDataLoaderIter._next_index)))"
        before = dict(os.environ)
        os.chdir(folder)
        sys.path.insert(0, folder)
        with s3mountfs.mount(source, endpoint_url=url, prefetch=prefetch):
            subprocess.run([sys.executable, "-c", check])
            exec(check)
        assert dict(os.environ) == before
    """
    assert run_python(code, s3.source(), s3.url, job.parent, prefetch).split() == [str(prefetch != "off")] * 2


@pytest.mark.parametrize("first", ["import torch.utils.data.dataloader", "pass"])
def test_a_process_that_has_both_copies_announces_once(mount, job, tmp_path, first):
    shutil.copytree(FOLDER, copy := tmp_path / "copy")
    code = f"""
        import runpy, sys, s3mountfs, s3mountfs_prefetch.channel as other
        from s3mountfs.prefetch_hook.s3mountfs_prefetch import activation, channel
        {first}
        activation.activate()
        paths = []
        channel.announce = other.announce = lambda *call: paths.extend(call[3]) or {{"stopped": None}}
        sys.argv[1:] = [{str(mount().path)!r}]
        runpy.run_path({str(job)!r})
        print(len(paths), len(set(paths)))
    """
    _, announced, distinct = map(int, python(code, copy, tmp_path, *sys.path).split())
    assert SAMPLES - 24 <= announced == distinct <= SAMPLES


def test_a_stopped_mount_does_not_hold_up_a_job_that_reads_elsewhere(mount, cli, job, tmp_path):
    (local := tmp_path / "local").mkdir()
    for name, content in OBJECTS.items():
        (local / name).write_text(content)
    servers = children_of(mount().path, "server")
    kill_all(servers, signal.SIGSTOP)
    try:
        result = cli("run", "--", sys.executable, job, local, timeout=20)
    finally:
        kill_all(servers, signal.SIGCONT)
    assert (result.stdout, result.stderr) == (f"{SAMPLES}\n", "")


def test_a_hidden_sitecustomize_still_runs_once(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs'); NAME = __name__")
    shutil.copytree(FOLDER, copy := tmp_path / "copy")
    output = python("import sitecustomize; print(sitecustomize.NAME)", FOLDER, copy, FOLDER, tmp_path)
    assert output.split() == ["theirs", "sitecustomize"]


def test_a_start_loads_next_to_nothing_and_no_other_name_is_exposed():
    code = "import sys; print(*sys.modules)"
    added = set(python(code, FOLDER).split()) - set(python(code).split())
    ours = {"sitecustomize", "s3mountfs_prefetch", "s3mountfs_prefetch.activation"}
    assert {name for name in added if "importlib" not in name} - {"__future__", "warnings"} <= ours
    assert {module.name for module in pkgutil.iter_modules([FOLDER])} == {
        "sitecustomize",
        "s3mountfs_prefetch",
    }
