"""Turning keys into a piece. This is the part that also runs in loader workers."""

import pickle
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.utils.data import Dataset, get_worker_info

from shoal._data.seeds import seeded


@dataclass(frozen=True)
class Span:
    """A piece's place: positions [begin, end) of an epoch's order."""

    epoch: int
    begin: int
    end: int


class Request(NamedTuple):
    span: Span
    keys: list[Any]
    seed: int | None

    def run(self, read: Callable[[list[Any]], Any]) -> Any:
        with nullcontext() if self.seed is None else seeded(self.seed):
            return read(self.keys)


class LoaderWorkerError(Exception):
    """The cause of an exception from a loader worker. Its text is the traceback there."""


class Failure:
    """An exception on its way from a loader worker, to be raised only if its piece is wanted."""

    def __init__(self, error: Exception) -> None:
        self._traceback = "".join(traceback.format_exception(error))
        self._message = str(error)
        # Pickled here, since a queue that fails to pickle drops the result and the reader hangs.
        self._error = self._type = b""
        with suppress(Exception):
            self._type = pickle.dumps(type(error))
            self._error = pickle.dumps(error)

    def exception(self) -> Exception:
        error = self._rebuild()
        error.__cause__ = LoaderWorkerError(f"in a DataLoader worker:\n{self._traceback}")
        return error

    def _rebuild(self) -> Exception:
        with suppress(Exception):
            error: Exception = pickle.loads(self._error)
            if str(error) == self._message:
                return error
        # An exception whose constructor takes more than a message does not survive pickling.
        with suppress(Exception):
            kind: type[Exception] = pickle.loads(self._type)
            error = kind.__new__(kind)
            error.args = (self._message,)
            return error
        return RuntimeError(self._message)


class Loaded(NamedTuple):
    """A named tuple, because the DataLoader looks inside those for tensors to pin."""

    span: Span
    piece: Any = None
    failure: Failure | None = None


class Reader(Dataset[Loaded | None]):
    """The user's dataset and collate function, as a dataset whose keys are requests."""

    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[[Any], Any],
        worker_init_fn: Callable[[int], None] | None,
    ) -> None:
        self._dataset = dataset
        self._collate_fn = collate_fn
        self._worker_init_fn = worker_init_fn

    def read(self, keys: list[Any]) -> Any:
        dataset = self._dataset
        read_many = getattr(dataset, "__getitems__", None)
        return self._collate_fn(read_many(keys) if read_many else [dataset[key] for key in keys])

    def __getitem__(self, request: Request | None) -> Loaded | None:
        if request is None:
            return None
        try:
            return Loaded(request.span, request.run(self.read))
        except Exception as error:
            if get_worker_info() is None:
                raise
            return Loaded(request.span, failure=Failure(error))

    def start_worker(self, worker_id: int) -> None:
        # User code finds its dataset there, often to open files on it. The record is read-only.
        object.__setattr__(get_worker_info(), "dataset", self._dataset)
        if self._worker_init_fn is not None:
            self._worker_init_fn(worker_id)


def unchanged(loaded: Any) -> Any:
    return loaded
