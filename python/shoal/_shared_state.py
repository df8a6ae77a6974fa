"""job.state: a JSON dict whose keys are kept alike on all workers."""

import json
from typing import Any

import numpy as np
import torch

from shoal._errors import UsageError

# The ledger, and so this, goes to every member with every step.
MOST_BYTES = 64 << 10


def to_json(value: object, what: str) -> str:
    def plain(item: object) -> object:
        if isinstance(item, torch.Tensor | np.generic | np.ndarray):
            return item.tolist()
        raise TypeError(f"it has a {type(item).__name__}")

    try:
        text = json.dumps(value, default=plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{what} must be JSON, but {error}") from None
    if len(text) > MOST_BYTES:
        raise UsageError(f"{what} has {len(text)} bytes as JSON, and the limit is {MOST_BYTES}")
    return text


class SharedState:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._synced: dict[str, str] = {}

    def encoded(self) -> dict[str, str]:
        for key in self.values:
            if not isinstance(key, str):
                raise UsageError(f"the keys of job.state must be strings, not {key!r}")
        texts = {key: to_json(value, f"job.state[{key!r}]") for key, value in self.values.items()}
        size = sum(len(key) + len(text) for key, text in texts.items())
        if size > MOST_BYTES:
            raise UsageError(f"job.state has {size} bytes as JSON, and the limit is {MOST_BYTES}")
        return texts

    def take_edits(self) -> dict[str, str]:
        """The keys that the script changed. An empty text stands for one that it removed."""
        texts = self.encoded()
        edits = {key: "" for key in self._synced if key not in texts}
        edits |= {key: text for key, text in texts.items() if self._synced.get(key) != text}
        self._synced = texts
        return edits

    def undo_overwrites(self) -> None:
        """Puts back the job's values where the script has replaced them."""
        self.values.update({key: json.loads(text) for key, text in self._synced.items()})

    def load(self, texts: dict[str, str]) -> None:
        for key in self._synced.keys() - texts.keys():
            self.values.pop(key, None)
        for key, text in texts.items():
            if self._synced.get(key) != text:
                self.values[key] = json.loads(text)
        self._synced = texts
