"""Fetches ahead within one large open file, and says where a read needs only some blocks."""

import time
from collections.abc import Container

from s3mountfs.cache.chunk import REQUEST_SIZE
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.eventloop import Loop
from s3mountfs.lookahead.completion import Completion, Coverage
from s3mountfs.lookahead.controller import Controller, PrefetchKind
from s3mountfs.lookahead.download import Download, missing_parts
from s3mountfs.lookahead.models import ModelLoad
from s3mountfs.lookahead.streams import Stream, Streams, window_of_one
from s3mountfs.model import KIB, File, Priority, RequestContext

_USED_HEAD = 256 * KIB
_PART_OF_A_SHARD, _MOST_OF_A_SHARD = 1 / 3, 3 / 4


class ReadAhead:
    def __init__(
        self,
        path: str,
        file: File,
        coverage: Coverage,
        cache: ChunkCache,
        loop: Loop,
        controller: Controller,
        peers: set["ReadAhead"],
        pattern: str,
        whole_file: bool,
        model: ModelLoad | None,
    ) -> None:
        """`peers` share the memory. `whole_file` allows fetching all of a file that is read densely."""
        self.path = path
        self._file, self._cache, self._controller, self._peers = file, cache, controller, peers
        self._first, self._stop = file.span
        self._coverage, self._pattern = coverage, pattern
        self._whole_file = whole_file and not file.version.cold and pattern != "random"
        self._model = model if self._whole_file else None
        self._ahead, self._download = RequestContext(Priority.AHEAD), Download(file, cache)
        self.streams = Streams(file.size, cache.chunk_size)
        self.completion = Completion(file, coverage, self.streams, cache, loop)
        self.has_guessed = False
        self._head_end = self._first
        peers.add(self)

    @property
    def in_blocks(self) -> Container[int]:
        """The starts of the chunks that are read by blocks."""
        return self.streams.in_blocks

    @property
    def head(self) -> int | None:
        """How much has been read from the start without a gap. None if that is all of it."""
        return self._head_end - self._first if self._head_end < self._stop else None

    def observe(self, start: int, stop: int) -> None:
        streams, now = self.streams, time.monotonic()
        stream = streams.observe(start, stop)
        if stream.start <= self._head_end:
            self._head_end = max(self._head_end, stream.end)
        if self._wants_blocks(stream, now):
            streams.note_blocks(start, stop)
            if self._pattern != "random" and streams.is_popular(start):
                self._prefetch(start - start % self._cache.chunk_size, start + 1, only_blocks=True)
        elif streams.in_blocks and self._pattern != "random":
            self._prefetch(start, stop, only_blocks=True)
        if self._pattern != "random":
            self._follow(stream, start, now)
        self.completion.note_read(start, stop)
        spare, model = self._controller.read_ahead_window(), self._model
        if self._whole_file and (streams.dense or (model and model.is_scattered and self._is_loaded())):
            spare = self._download.advance(spare, self._file.size, streams.in_blocks)
        if model and streams.is_past_header:
            self._follow_model(model, stream, spare)
        while streams.ended:
            self._judge(streams.ended.pop(), now)

    def pin(self, file: File) -> None:
        """The same bytes are to be fetched by their version's id. What was fetched ahead may have failed."""
        self._file = self.completion.file = self._download.file = file
        for stream in self.streams.live:
            stream.fetched_to = stream.end

    def close(self) -> None:
        self._ahead.cancelled = True
        self.has_guessed |= self.completion.cancel() | self._download.cancel()
        self._peers.discard(self)
        for stream in self.streams.live:
            self._judge(stream, time.monotonic())

    def _is_loaded(self) -> bool:
        """Whether it is a shard that is going to be read whole, as an earlier one was."""
        return self._model is not None and self._model.is_proved and self.streams.is_past_header

    def _wants_blocks(self, stream: Stream, now: float) -> bool:
        if self._pattern != "auto":
            return self._pattern == "random"
        if self._model and self._model.is_proved:
            return False
        if stream.start == self._first and self._controller.gates[PrefetchKind.FIRST_CHUNK].is_open(now):
            return False  # Most programs that begin at the beginning go on.
        return self.streams.is_sparse(stream)

    def _judge(self, stream: Stream, now: float) -> None:
        gates = self._controller.gates
        gates[PrefetchKind.READ_AHEAD].note(
            now, expected=stream.guessed, observed=stream.guessed - stream.unread
        )
        if stream.start == self._first:
            gates[PrefetchKind.FIRST_CHUNK].note(now, expected=1, observed=stream.taken > _USED_HEAD)

    def _follow(self, stream: Stream, start: int, now: float) -> None:
        cache, (ref, version, _) = self._cache, self._file
        streams = max(1, len(self._peers) * self.streams.sequential)
        window = window_of_one(streams, cache.table.prefetch_limit, self._controller.read_ahead_window())
        if cache.arriving(ref, version, stream.end - 1, stream.end):
            stream.widen(window)
        is_announced = self._pattern == "sequential"
        if self._model and self._is_loaded() and not self._model.is_scattered:
            is_announced, stream.window = True, max(stream.window, self._model.window)
        if not (is_announced or self._controller.gates[PrefetchKind.READ_AHEAD].is_open(now)):
            window = min(window, stream.taken // 2)
        is_excerpt = stream.start - self._first > cache.chunk_size and not self.streams.dense
        if is_excerpt and self._model and not is_announced:
            wanted_to = min(stream.wanted_for_a_tensor(window), self._stop)
        else:
            wanted_to = min(stream.wanted_to(window, is_announced, is_excerpt), self._stop)
        if wanted_to <= stream.end:
            return
        # A short window takes small requests, so that several run side by side.
        side_by_side = 8 if streams == 1 else 4
        request_size = min(max((wanted_to - stream.end) // side_by_side, cache.chunk_size), REQUEST_SIZE)
        begin = max(stream.fetched_to, start)
        if wanted_to < self._stop:
            wanted_to -= wanted_to % cache.chunk_size
        if wanted_to - begin >= request_size or begin < wanted_to == self._stop:
            stream.fetched_to = self._prefetch(begin, wanted_to, request_size)
            stream.guessed += max(0, stream.fetched_to - max(begin, stream.end))

    def _follow_model(self, model: ModelLoad, stream: Stream, spare: int) -> None:
        """`spare` is what this file leaves of the link's window."""
        read, size = self._coverage.total, self._file.size
        model.is_proved |= read >= size * _MOST_OF_A_SHARD
        model.is_scattered |= self.streams.dense
        model.window = max(model.window, stream.window)
        if model.is_proved or read >= size * _PART_OF_A_SHARD:
            if model.is_scattered:  # All of the next shard has to be there when it is opened.
                model.fetch_after(self.path, spare, read + spare)
            else:
                ahead = min(stream.window, spare) - (self._stop - stream.end)
                model.fetch_after(self.path, max(0, ahead), ahead)

    def _prefetch(
        self, start: int, stop: int, request_size: int = REQUEST_SIZE, only_blocks: bool = False
    ) -> int:
        """With `only_blocks`, it completes the chunks that are read by blocks, and leaves the others."""
        cache, in_blocks = self._cache, self.streams.in_blocks
        missing = missing_parts(cache, self._file, start, stop, in_blocks)
        if only_blocks:
            missing = [key for key in missing if key.start - key.start % cache.chunk_size in in_blocks]
        started = cache.fetch_ahead(missing, self._file.version, self._ahead, request_size)
        self.has_guessed |= started > 0
        return stop if started == len(missing) else max(start, missing[started].start)
