"""A private Slurm cluster of two nodes on this host, from the packages that scripts/debian-packages unpacks.

Each node has its own name and mount table, and its own disk at `scratch`. Slurm's commands listen on every
address whatever the config says, so all of this needs a network namespace with nothing but loopback.
"""

import os
import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import wait_until
from tests.support.services import free_port

NODES = {"node1": "127.0.0.2", "node2": "127.0.0.3"}
KILL_WAIT = 30
"""Slurm's default, between SIGTERM and SIGKILL."""
FREEZER = Path("/sys/fs/cgroup/freezer")

SLURM_CONF = """\
ClusterName=s3mountfs
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
PluginDir={plugins}
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n/slurmd.pid
SlurmdSpoolDir={folder}/%n/spool
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/{tracking}
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait={kill_wait}
GresTypes=gpu
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""
NODE_LINE = "NodeName={name} NodeAddr={address} Port={port} Sockets=1 CoresPerSocket=2 RealMemory=4096"
BOOT = """\
hostname "$NODE"
mount --bind "$FOLDER/hosts" /etc/hosts
mount --bind "$FOLDER/$NODE/disk" "$FOLDER/scratch"
exec "$@"
"""


class Cluster:
    def __init__(self, packages: Path, folder: Path, environment: Mapping[str, str]) -> None:
        self.folder, self.scratch = folder, folder / "scratch"
        self._daemons = packages / "usr/sbin"
        self._slurmds: dict[str, int] = {}
        (self._plugins,) = packages.glob("usr/lib/*/slurm-wlm")
        self._environment = {
            **{name: value for name, value in environment.items() if not _is_slurms(name)},
            "SLURM_CONF": str(folder / "slurm.conf"),
            "LD_LIBRARY_PATH": f"{self._plugins}:{self._plugins.parent}",
            "PATH": f"{packages / 'usr/bin'}:{environment['PATH']}",
        }

    @contextmanager
    def running(self) -> Iterator[None]:
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this with `make test-slurm`."
        for address in NODES.values():
            self.run("ip", "address", "replace", f"{address}/8", "dev", "lo")
        with ExitStack() as stack:
            self._configure(stack.enter_context(_cgroup(f"s3mountfs-{self.folder.name}")))
            self._start_munge(stack)
            self._start(stack, "slurmctld", self._program("slurmctld"), "-D")
            for node in NODES:
                self._slurmds[node] = self._start(
                    *(stack, node, "env", f"NODE={node}", f"FOLDER={self.folder}"),
                    *("unshare", "--mount", "--uts", "sh", "-ec", BOOT, "boot"),
                    *(self._program("slurmd"), "-D", "-N", node, "-d", self._program("slurmstepd")),
                )
            wait_until(lambda: self.run("sinfo", "-hNo", "%t").split() == ["idle"] * len(NODES), every=0.3)
            try:
                yield
            finally:
                self.cancel_jobs()

    def run(self, *command: object, **variables: str) -> str:
        result = subprocess.run(
            list(map(str, command)),
            env=self._environment | variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert result.returncode == 0, result.stderr + self.logs()
        return result.stdout.strip()

    def wait_for(self, job: str) -> str:
        """The state that it ends in, once the nodes are rid of it."""
        wait_until(lambda: not self.run("squeue", "-hj", job), timeout=180, every=0.5)
        return self.run("squeue", "-hj", job, "--states=all", "-o", "%T")

    def cancel_jobs(self) -> None:
        self.run("scancel", "--partition=all")
        wait_until(lambda: not self.run("squeue", "-h"), timeout=3 * KILL_WAIT, every=0.5)

    def mounts(self) -> list[str]:
        """The node of each mount of ours below the cluster's folder, dead or alive."""
        return [
            node
            for node, pid in self._slurmds.items()
            for line in Path(f"/proc/{pid}/mounts").read_text().splitlines()
            if f" {self.folder}/" in line and " fuse.s3mountfs " in line
        ]

    def disk(self, node: str) -> Path:
        """What that node sees at `scratch`."""
        return self.folder / node / "disk"

    def logs(self) -> str:
        files = [*self.folder.glob("*.log"), *self.folder.glob("slurm-*.out")]
        return "".join(f"\n--- {file.name}\n{file.read_text()[-3000:]}" for file in sorted(files))

    def _configure(self, cgroup: Path | None) -> None:
        for folder in (self.scratch, self.folder / "state", *map(self.disk, NODES)):
            folder.mkdir(parents=True)
        nodes = [NODE_LINE.format(name=name, address=at, port=free_port()) for name, at in NODES.items()]
        hosts = {"localhost": "127.0.0.1", socket.gethostname(): "127.0.0.1", **NODES}
        files = {
            "slurm.conf": SLURM_CONF.format(
                host=socket.gethostname().partition(".")[0],
                port=free_port(),
                folder=self.folder,
                plugins=self._plugins,
                tracking="cgroup" if cgroup else "linuxproc",
                kill_wait=KILL_WAIT,
                nodes="\n".join(nodes),
            ),
            "cgroup.conf": f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={cgroup or self.folder}\n",
            "hosts": "".join(f"{address} {name}\n" for name, address in hosts.items()),
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)

    def _start_munge(self, stack: ExitStack) -> None:
        files = {name: self.folder / f"munge.{name}" for name in ("key", "pid", "seed", "socket")}
        files["key"].touch(0o600)
        files["key"].write_bytes(os.urandom(128))
        flags = [f"--{name}-file={files[name]}" for name in ("key", "pid", "seed")]
        # MUNGE wants a socket that every user can reach. This one is for root alone.
        command = self._program("munged"), "--foreground", "--force", f"--socket={files['socket']}", *flags
        self._start(stack, "munged", *command)
        wait_until(files["socket"].exists)

    def _program(self, name: str) -> Path:
        (program,) = self._daemons.glob(f"{name}*")  # Debian adds -wlm to some.
        return program

    def _start(self, stack: ExitStack, name: str, *command: object) -> int:
        with (self.folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(list(map(str, command)), env=self._environment, stdout=log, stderr=log)
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process.pid


def _is_slurms(variable: str) -> bool:
    return variable.startswith(("SLURM_", "SBATCH_", "SRUN_", "SQUEUE_", "SINFO_", "SCANCEL_"))


@contextmanager
def _cgroup(name: str) -> Iterator[Path | None]:
    """A root for the cgroups by which Slurm kills even a daemon. Version 2 would need systemd."""
    if not os.access(FREEZER, os.W_OK):
        yield None
        return
    top = FREEZER / name
    (top / "freezer").mkdir(parents=True)
    try:
        yield top
    finally:
        for folder, _, _ in os.walk(top, topdown=False):
            os.rmdir(folder)
