"""A QEMU guest that has no network, and runs this Python on a kernel of its own."""

import os
import platform
import re
import select
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.guest.agent import FAILED, PASSED, READY

CHECKOUT = Path(__file__).resolve().parents[2]
BOOT_SECONDS = 240
SCENARIO_SECONDS = 400
USER = os.getuid() or 1000  # The owner of the shared files, unless that is root.
BOARDS = {"x86_64": ("q35", "ttyS0"), "aarch64": ("virt", "ttyAMA0")}
SYSTEM_FOLDERS = [Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib64", "etc/ssl/certs")]

_IMPORT_EVERYTHING = """
import importlib, pkgutil, s3mountfs, tests.guest.scenarios
for module in pkgutil.walk_packages(s3mountfs.__path__, "s3mountfs."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""


class Guest:
    """The host's end of the serial console, on which the agent takes orders."""

    def __init__(self, qemu: subprocess.Popen[bytes]) -> None:
        self._qemu = qemu
        self.kernel = self._await(rf"{READY} (\S+)\s", BOOT_SECONDS)[1]

    def run(self, scenario: Callable[[str], None], driver: str) -> tuple[bool, str]:
        """Whether the scenario passed in the guest, and what it printed."""
        assert self._qemu.poll() is None, "the guest ended in an earlier test"
        os.write(self._qemu.stdin.fileno(), f"{scenario.__name__} {driver}\n".encode())
        verdict = self._await(f"{PASSED}|{FAILED}", SCENARIO_SECONDS)
        return verdict[0] == PASSED, verdict.string

    def _await(self, pattern: str, seconds: float) -> re.Match[str]:
        deadline = time.monotonic() + seconds
        console, text = self._qemu.stdout.fileno(), ""
        while not (found := re.search(pattern, text)):
            if not select.select([console], [], [], max(0, deadline - time.monotonic()))[0]:
                self._qemu.kill()
                self._qemu.wait()
                raise TimeoutError(f"the guest did not answer in {seconds} s:\n{text}")
            more = os.read(console, 65536)
            assert more, f"the guest ended:\n{text}"
            text += more.decode(errors="replace").replace("\r", "")
        return found


@contextmanager
def booted(kernel: Path, scratch: Path) -> Iterator[Guest]:
    """`kernel` is a folder that scripts/debian-kernel has filled."""
    _compile_imports()
    board, console = BOARDS[platform.machine()]
    shares = {f"share{number}": folder for number, folder in enumerate(_shared_folders())}
    command = [
        _program(f"qemu-system-{platform.machine()}"),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-nic", "none", "-display", "none"),
        *("-machine", board, "-smp", "2", "-m", "2G", "-serial", "stdio"),
        *(("-accel", "kvm", "-cpu", "host") if has_kvm() else ("-accel", "tcg", "-cpu", "max")),
        *("-kernel", kernel / "vmlinuz", "-initrd", _initramfs(kernel, shares, scratch)),
        *("-append", f"console={console} quiet panic=-1"),
    ]
    for tag, folder in shares.items():
        path = str(folder).replace(",", ",,")
        options = "security_model=none,readonly=on,multidevs=remap"
        command += ["-virtfs", f"local,path={path},mount_tag={tag},{options}"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as qemu:
        try:
            yield Guest(qemu)
        finally:
            qemu.kill()


def has_kvm() -> bool:
    """Some virtual machines have /dev/kvm without the CPU's support, and a stock kernel hangs on that."""
    supported = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    return bool(supported) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def _program(name: str) -> str:
    path = shutil.which(name)
    assert path, f"{name} is missing. `make test-guest` installs it."
    return path


def _compile_imports() -> None:
    """The guest cannot keep bytecode, and each of its processes would take minutes to compile it."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    command = [sys.executable, "-c", _IMPORT_EVERYTHING]
    subprocess.run(command, cwd=CHECKOUT, env=environment, timeout=120, check=True)


def _shared_folders() -> list[Path]:
    """Each is shared by itself, since the way to it may be closed to an ordinary user, as /root is."""
    folders = {folder for folder in SYSTEM_FOLDERS if folder.is_dir() and not folder.is_symlink()}
    folders |= {Path(sys.base_prefix), Path(sys.prefix), CHECKOUT / "s3mountfs", CHECKOUT / "tests"}
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def _initramfs(kernel: Path, shares: dict[str, Path], scratch: Path) -> Path:
    root = scratch / "initramfs"
    for name in ("bin", "guest", "lib/modules", "proc"):
        (root / name).mkdir(parents=True)
    shutil.copy(_program("busybox"), root / "bin")
    shutil.copy(Path(__file__).with_name("init"), root)
    shutil.copytree(kernel / "modules", root / "modules")
    (root / "shares").write_text("".join(f"{tag} {folder}\n" for tag, folder in shares.items()))
    _write_skeleton(root / "skeleton")

    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    archive = scratch / "initramfs.cpio"
    with archive.open("wb") as output:
        command = ["busybox", "cpio", "-o", "-H", "newc"]
        subprocess.run(command, cwd=root, input=names.encode(), stdout=output, timeout=60, check=True)
    return archive


def _write_skeleton(root: Path) -> None:
    """What the guest's root holds besides the shared folders."""
    for name in ("dev", "etc", "proc", "sys", "tmp"):
        (root / name).mkdir(parents=True)
    for link in filter(Path.is_symlink, SYSTEM_FOLDERS):
        if link.parent == Path("/"):
            (root / link.name).symlink_to(link.readlink())
    shutil.copy("/etc/ld.so.cache", root / "etc")
    (root / "etc/mtab").symlink_to("/proc/self/mounts")
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (root / "etc/passwd").write_text(f"root:x:0:0::/:/bin/sh\nuser:x:{USER}:{USER}::/tmp:/bin/sh\n")
    agent = [
        *("setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"),
        *("env", "-i", "PATH=/usr/bin:/bin", "LANG=C.UTF-8", f"PYTHONPATH={CHECKOUT}"),
        *(sys.executable, "-u", "-m", "tests.guest.agent"),
    ]
    (root / "start").write_text(f"exec {shlex.join(agent)}\n")
