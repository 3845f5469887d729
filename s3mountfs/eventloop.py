"""Crossing between a process's event loop and the threads that are allowed to block."""

import asyncio
from collections.abc import Callable, Coroutine
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Loop = asyncio.AbstractEventLoop
Done = Callable[[T | Exception], None]
"""Takes the outcome of work that was started earlier. It is called once, on the loop."""


class WouldBlock(Exception):
    """The loop's thread has reached code that waits. A thread has to ask again."""


def is_on_loop() -> bool:
    return asyncio._get_running_loop() is not None


def refuse_on_loop() -> None:
    if is_on_loop():
        raise WouldBlock


def wait_for(loop: Loop, start: Callable[[Done[T]], object]) -> T:
    """From a thread: run `start` on the loop, and wait for the outcome that it delivers."""
    refuse_on_loop()
    outcomes: SimpleQueue[T | Exception] = SimpleQueue()

    def begin() -> None:
        try:
            start(outcomes.put)
        except Exception as error:
            outcomes.put(error)

    loop.call_soon_threadsafe(begin)
    outcome = outcomes.get()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def call(loop: Loop, function: Callable[[], T]) -> T:
    """From a thread: run `function` on the loop."""

    def start(done: Done[T]) -> None:
        done(function())

    return wait_for(loop, start)


def run(loop: Loop, coroutine: Coroutine[Any, Any, T]) -> T:
    """From a thread: run `coroutine` on the loop."""
    return asyncio.run_coroutine_threadsafe(coroutine, loop).result()


async def outcome_of(start: Callable[[Done[T]], object]) -> T:
    """`wait_for`, for a coroutine."""
    future: asyncio.Future[T | Exception] = asyncio.get_running_loop().create_future()
    start(lambda outcome: None if future.done() else future.set_result(outcome))
    outcome = await future
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
