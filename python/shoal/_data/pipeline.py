"""Loading pieces ahead of need, in any order, through a DataLoader with the user's settings.

A DataLoader keeps a fixed number of requests in flight, and asks its sampler for another whenever
a result is taken. Ours asks an endless sampler, which answers with the piece that is wanted now,
else the next one forecast, else a filler that costs nothing to load.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader

from shoal._data.reading import Loaded, Reader, Request, Span, unchanged


class Pipeline:
    def __init__(self, loader: DataLoader[Any], reader: Reader, generator: torch.Generator) -> None:
        """The seeds of loader workers are drawn from `generator`. They start at the first fetch."""
        self._loader = loader
        self._reader = reader
        self._generator = generator
        self._results: Iterator[Loaded | None] | None = None
        self._wanted: Request | None = None
        self._forecast: dict[Span, Callable[[Span], Request]] = {}
        self._in_flight: set[Span] = set()
        self._arrived: dict[Span, Loaded] = {}

    def expect(self, spans: Sequence[Span], request_for: Callable[[Span], Request]) -> None:
        self._forecast = dict.fromkeys(spans, request_for)

    def fetch(self, request: Request) -> Any:
        self._forecast.pop(request.span, None)
        self._wanted = request
        try:
            while request.span not in self._arrived:
                self._take_result()
        except BaseException:
            # A timeout, a dead loader worker or Ctrl-C: what is in flight may never arrive.
            self.close()
            raise
        loaded = self._arrived[request.span]
        self._arrived = {span: it for span, it in self._arrived.items() if span in self._forecast}
        if loaded.failure is not None:
            raise loaded.failure.exception()
        return loaded.piece

    def close(self) -> None:
        # Dropping the iterator is the public way to stop its workers.
        self._results = None
        self._forecast.clear()
        self._in_flight.clear()
        self._arrived.clear()

    def _take_result(self) -> None:
        if self._results is None:
            self._results = self._start()
        loaded = next(self._results)
        if loaded is not None:
            self._in_flight.discard(loaded.span)
            self._arrived[loaded.span] = loaded

    def _is_requested(self, span: Span) -> bool:
        return span in self._in_flight or span in self._arrived

    def _next_request(self) -> Request | None:
        if self._wanted is not None and not self._is_requested(self._wanted.span):
            return self._wanted
        for span, request_for in self._forecast.items():
            if not self._is_requested(span):
                return request_for(span)
        return None

    def _requests(self) -> Iterator[Request | None]:
        while True:
            request = self._next_request()
            if request is not None:
                self._in_flight.add(request.span)
            yield request

    def _start(self) -> Iterator[Loaded | None]:
        loader = self._loader
        return iter(
            DataLoader(
                self._reader,
                batch_size=None,
                sampler=self._requests(),
                collate_fn=unchanged,
                worker_init_fn=self._reader.start_worker,
                generator=self._generator,
                num_workers=loader.num_workers,
                prefetch_factor=loader.prefetch_factor,
                pin_memory=loader.pin_memory,
                pin_memory_device=loader.pin_memory_device,
                timeout=loader.timeout,
                multiprocessing_context=loader.multiprocessing_context,
            )
        )
