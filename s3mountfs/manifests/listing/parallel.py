"""Lists everything below a prefix, many pages at a time.

LIST is a chain, where each page tells how to ask for the next. So the keys are cut into ranges, each with a
chain of its own. That needs a store that lists in name order, which the chains themselves have to show:
each runs on into the next range, and must find there the very key with which the next chain began. Then they
join up to one unbroken listing. If they don't, or a key is out of place, one chain lists it all again.
"""

import threading
from collections.abc import Callable, Iterator
from itertools import pairwise, takewhile
from queue import SimpleQueue

from s3mountfs.model import DEMAND, Priority, RequestContext, Source, Version
from s3mountfs.store.backend import Page
from s3mountfs.store.store import Store

Batch = list[tuple[str, Version]]
Pages = Callable[..., Iterator[Page]]
"""Like `Store.pages`."""
_END = "\U0010ffff" * 300
"""After every key."""
_MOST_CHAINS = 32
_DEEPEST_DESCENT = 4
_PAGES_BEFORE_CUTTING = 3


class _OutOfOrder(Exception):
    pass


def list_all(
    store: Store, source: Source, start_over: Callable[[], None], pages: Pages | None = None
) -> Iterator[Batch]:
    """Every object once, in no particular order, or an error. `start_over` voids the batches so far."""
    try:
        yield from _ParallelListing(store, source, pages).run()
    except _OutOfOrder:
        store.order(source.bucket).refute()
        start_over()
        yield from _ParallelListing(store, source, pages).run()


class _ParallelListing:
    def __init__(self, store: Store, source: Source, pages: Pages | None) -> None:
        self._store, self._pages = store, pages or store.pages
        self._source = source
        self._order = store.order(source.bucket)
        self._first_keys: dict[str, str | None] = {}
        """The first key past each cut, as the first of the two chains that meet there has found it."""
        self._context = RequestContext(Priority.DEMAND)
        self._lock = threading.Lock()
        self._chains = 0
        self._results: SimpleQueue[Batch | Exception | None] = SimpleQueue()
        self._room = threading.Semaphore(2 * _MOST_CHAINS)

    def run(self) -> Iterator[Batch]:
        self._start("", _END)
        try:
            while (result := self._results.get()) is not None:
                if isinstance(result, Exception):
                    raise result
                self._room.release()
                yield result
        finally:
            self._context.cancelled = True
            self._room.release(4 * _MOST_CHAINS)

    def _start(self, after: str, last: str) -> None:
        with self._lock:
            self._chains += 1
        self._store.runtime.tasks.start(lambda: self._run_chain(after, last), DEMAND)

    def _run_chain(self, after: str, last: str) -> None:
        try:
            self._follow(after, last)
        except Exception as error:
            self._results.put(error)
        with self._lock:
            self._chains -= 1
            if not self._chains:
                self._results.put(None)

    def _follow(self, after: str, last: str) -> None:
        """List the keys past `after`, up to and including `last`, and hand parts of that to new chains."""
        _, bucket, prefix = self._source
        pages = self._pages(bucket, prefix, recursive=True, start_after=after, context=self._context)
        has_begun = not after
        for number, page in enumerate(pages, 1):
            is_whole = not after and last == _END
            if self._order.is_refuted and not is_whole:
                raise _OutOfOrder
            if not has_begun and (page.objects or page.last):
                has_begun = True
                self._join(after, page)
            self._room.acquire()
            self._results.put([item for item in page.objects if after < item[0] <= last])
            if self._context.cancelled:
                return
            if page.last or page.highest > last:
                self._join(last, page)
                return
            if self._order.is_refuted or (is_whole and number < _PAGES_BEFORE_CUTTING):
                continue
            if page.highest > after and self._chains < _MOST_CHAINS:
                proposed = self._folder_cuts() if is_whole and number == _PAGES_BEFORE_CUTTING else []
                cuts = [cut for cut in proposed or _cuts_beyond(page) if page.highest < cut < last]
                for start, end in pairwise([*cuts, last]):
                    self._start(start, end)
                last = cuts[0] if cuts else last

    def _join(self, cut: str, page: Page) -> None:
        first = next((key for key, _ in page.objects if key > cut), None)
        if self._first_keys.setdefault(cut, first) != first:
            raise _OutOfOrder

    def _folder_cuts(self) -> list[str]:
        """Evenly spread folders from the first level that has several."""
        prefix = self._source.prefix
        for _ in range(_DEEPEST_DESCENT):
            folders = sorted(next(self._pages(self._source.bucket, prefix)).prefixes)
            if len(folders) != 1:
                return folders[:: len(folders) // _MOST_CHAINS + 1]
            prefix = folders[0]
        return []


def _cuts_beyond(page: Page) -> list[str]:
    """Guess at keys some pages further on, by counting up the characters that did not change on this one."""
    pairs = zip(page.objects[0][0] if page.objects else "", page.highest, strict=False)
    steady = "".join(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    places = [place for place, character in enumerate(steady) if "0" <= character < "z"]
    digits = [place for place in places if steady[place].isdigit()]
    # The last steady character is about to change anyway, and a cut there would save nothing.
    chosen = digits[-4:-1] or places[-1:]
    return sorted(steady[:place] + chr(ord(steady[place]) + 1) for place in chosen)
