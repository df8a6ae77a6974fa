"""One pass over the data, from which any piece can be fetched."""

from collections.abc import Callable, Sequence
from typing import Any

from shoal._data.order import Order
from shoal._data.pipeline import Pipeline
from shoal._data.reading import Request, Span
from shoal._data.seeds import derive_seed


class Epoch:
    """Pieces are named by their positions [begin, end) in the epoch's order of samples.

    Attributes:
        runs: The steps, run-length coded as (count of steps, samples in each).
        order: A non-zero 64-bit fingerprint of the samples' order and the steps' sizes.
    """

    def __init__(
        self, number: int, order: Order, read: Callable[[list[Any]], Any], seed: int | None
    ) -> None:
        """With a `seed`, each piece is loaded under a seed of its own, derived from it."""
        self.runs = order.runs
        self.order = order.fingerprint()
        self._number = number
        self._keys = order.keys
        self._read = read
        self._seed = seed
        self._pipeline: Pipeline | None = None
        self._owns_pipeline = False

    def load_through(self, pipeline: Pipeline, *, owned: bool) -> None:
        self._pipeline = pipeline
        self._owns_pipeline = owned

    def expect(self, pieces: Sequence[tuple[int, int]]) -> None:
        """Says which pieces will probably be fetched next, in order. Replaces the last forecast."""
        if self._pipeline is not None:
            self._pipeline.expect([self._span(*piece) for piece in pieces], self._request_for)

    def fetch(self, begin: int, end: int) -> Any:
        """Returns the collated piece, whether or not it was forecast or fetched before."""
        request = self._request_for(self._span(begin, end))
        return request.run(self._read) if self._pipeline is None else self._pipeline.fetch(request)

    def close(self) -> None:
        """Stops the loader workers, unless they are persistent."""
        if self._pipeline is not None and self._owns_pipeline:
            self._pipeline.close()

    def _span(self, begin: int, end: int) -> Span:
        if not 0 <= begin < end <= len(self._keys):
            raise IndexError(f"[{begin}, {end}) is no piece of {len(self._keys)} samples")
        return Span(self._number, begin, end)

    def _request_for(self, span: Span) -> Request:
        seed = None
        if self._seed is not None:
            seed = derive_seed("loading", self._seed, span.epoch, span.begin)
        return Request(span, list(self._keys[span.begin : span.end]), seed)
