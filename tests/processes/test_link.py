"""The link between the server and a worker, over a real socket."""

import asyncio
import socket
from typing import Protocol

import uvloop

from s3mountfs.ipc.link import Link


class Notes(Protocol):
    def note(self, value): ...


class Notebook(Notes):
    def __init__(self):
        self.notes = asyncio.Queue()

    def note(self, value):
        if isinstance(value, Exception):
            raise value
        self.notes.put_nowait(value)


def linked(link, on_loss=lambda: None):
    """Gives the link a new peer."""
    ours, theirs = socket.socketpair()
    peer, notebook = Link(asyncio.get_running_loop()), Notebook()
    link.connect(ours, [], on_loss)
    peer.connect(theirs, [notebook], lambda: None)
    return theirs, notebook.notes


def run(scenario):
    async def limited():
        await asyncio.wait_for(scenario(Link(asyncio.get_running_loop())), 20)

    uvloop.run(limited())


def test_messages_of_any_size_wait_for_a_peer_and_arrive_in_order():
    async def scenario(link):
        values = ["not UTF-8: \udc80", b"x" * 5_000_000, *range(300)]
        link.send.note(values[0])
        _, notes = linked(link)
        for value in values[1:]:
            link.send.note(value=value)
            await asyncio.sleep(0)
        assert [await notes.get() for _ in values] == values

    run(scenario)


def test_a_replaced_peer_is_lost_once_and_takes_its_messages_with_it():
    async def scenario(link):
        losses = []

        def on_loss():
            losses.append(None)
            link.send.note("again")

        old, notes = linked(link, on_loss)
        link.send.note("first")
        assert await notes.get() == "first"
        link.send.note("for the old one")
        _, notes = linked(link, on_loss)
        assert await notes.get() == "again"
        old.shutdown(socket.SHUT_RDWR)
        for value in range(5):
            link.send.note(value)
            assert await notes.get() == value
        assert len(losses) == 1

    run(scenario)


def test_a_receivers_os_error_counts_as_a_bug():
    async def scenario(link):
        bugs = asyncio.Queue()
        asyncio.get_running_loop().set_exception_handler(lambda _, context: bugs.put_nowait(context))
        linked(link)
        link.send.note(BrokenPipeError("in a receiver"))
        assert str((await bugs.get())["exception"]) == "in a receiver"

    run(scenario)
