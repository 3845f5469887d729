"""Lists everything below a prefix, many pages at a time.

LIST is a chain, where each page tells how to ask for the next. So the keys are cut into ranges, each
with a chain of its own. Wherever the cuts fall, every key is in exactly one range; good ones save time.
"""

import threading
from collections.abc import Callable, Iterator
from itertools import pairwise, takewhile
from queue import SimpleQueue

from s3mountfs.model import DEMAND, Priority, RequestContext, Source, Version
from s3mountfs.store.listing import Page
from s3mountfs.store.store import Store

Batch = list[tuple[str, Version]]
Pages = Callable[..., Iterator[Page]]
"""Like `Store.pages`."""
_END = "\U0010ffff" * 300
"""After every key."""
_MOST_CHAINS = 32
_DEEPEST_DESCENT = 4


def survey(store: Store, source: Source, pages: Pages | None = None) -> Iterator[Batch]:
    """Every object once, in no particular order, or an error."""
    return _Survey(store, source, pages).run()


class _Survey:
    def __init__(self, store: Store, source: Source, pages: Pages | None = None) -> None:
        self._store, self._pages = store, pages or store.pages
        self._source = source
        self._can_cut = not source.bucket.endswith("--x-s3")  # Directory buckets list in no order.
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
        self._store.tasks.start(lambda: self._run_chain(after, last), DEMAND)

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
        for number, page in enumerate(pages):
            keys = [key for key, _ in page.objects]
            self._room.acquire()
            self._results.put([item for item in page.objects if after < item[0] <= last])
            if page.last or self._context.cancelled or page.highest >= last:
                return
            if not after and number == 0:
                self._can_cut = self._can_cut and keys == sorted(keys)
            if self._can_cut and page.highest > after and self._chains < _MOST_CHAINS:
                proposed = self._folder_cuts() if not after and number == 0 else []
                cuts = [cut for cut in proposed or _cuts_beyond(page) if page.highest < cut < last]
                for start, end in pairwise([*cuts, last]):
                    self._start(start, end)
                last = cuts[0] if cuts else last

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
