"""With the limit on processes and threads reached, a mount waits and gives nothing up."""

import os
import zipfile
from io import BytesIO
from pathlib import Path

import pytest

from s3mountfs import control
from s3mountfs.threads import AT_LIMIT
from tests.support import faults, wait_until
from tests.support.limits import no_new_tasks
from tests.support.processes import children_of, is_mounted, kill_all, replace_children, report_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("role", ["server", "worker"])
def test_a_child_is_replaced_once_there_is_room(s3, mount, pool, role):
    s3.put("file", "data")
    mounted = mount(workers=1, prefetch="off")
    victims = children_of(mounted.path, role)
    with no_new_tasks([mounted.pid]):
        kill_all(victims)
        wait_until(lambda: AT_LIMIT in mounted.log)
        read = pool.submit((mounted / "file").read_text)
        assert report_of(mounted.path)["pid"] == mounted.pid and not read.done()
    assert read.result(30) == "data" and report_of(mounted.path)["restarts"][role] == 1


def test_a_new_server_waits_for_its_threads(s3, mount, pool):
    s3.put("file", "data")
    mounted = mount(workers=1, prefetch="off")
    replace_children(mounted.path, "server")
    with no_new_tasks(children_of(mounted.path)):  # They are still busy with their imports.
        read = pool.submit((mounted / "file").read_text)
        wait_until(lambda: AT_LIMIT in mounted.log or read.done())
    assert read.result(30) == "data" and report_of(mounted.path)["restarts"] == {"server": 1, "worker": 0}


def test_clients_wait_for_a_thread_and_a_signal_still_unmounts(mount, pool):
    mounted = mount(workers=1)
    found, victims = control.find_mount(mounted.path), children_of(mounted.path)
    with no_new_tasks([mounted.pid]):
        silent = control.connect(found)  # It takes the spare thread.
        report = pool.submit(report_of, mounted.path)
        with pytest.raises(TimeoutError):
            report.result(0.5)
    assert report.result(30)["pid"] == mounted.pid
    silent.close()
    with no_new_tasks([mounted.pid]):
        kill_all(victims)
        wait_until(lambda: AT_LIMIT in mounted.log)
        mounted.process.terminate()
        if os.geteuid() == 0:  # Others need room for fusermount3.
            mounted.process.wait(30)
    assert mounted.process.wait(30) == 0 and not is_mounted(mounted.path)


def test_lookups_listings_and_members_queue_when_no_thread_can_start(s3, mount, pool):
    with zipfile.ZipFile(packed := BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("member", "packed/member")
    s3.put_many({f"{n}/file": f"{n}/file" for n in range(256)} | {"packed.zip": packed.getvalue()})
    mounted, keys = mount(workers=1, archives=True), [*(f"{n}/file" for n in range(256)), "packed/member"]
    with no_new_tasks([mounted.pid, *children_of(mounted.path)]):
        listing = pool.submit(os.listdir, mounted / "7")
        assert list(pool.map(lambda key: (mounted / key).read_text(), keys, timeout=90)) == keys
        assert listing.result(30) == ["file"]
    assert not any(report_of(mounted.path)["restarts"].values())


def test_threads_are_bounded_however_many_readers_wait(s3, mount, pool):
    s3.put_many({f"{n}/file": "" for n in range(390)})
    mounted = mount(workers=1, prefetch="off", max_connections=512)
    (server,) = children_of(mounted.path, "server")
    s3.inject(faults.delay(0.3))
    readers, most = [pool.submit((mounted / key).stat) for key in s3.objects], 0
    while not all(reader.done() for reader in readers):
        most = max(most, len(list(Path(f"/proc/{server}/task").iterdir())))
    assert {reader.result().st_size for reader in readers} == {0}
    assert most < 160
