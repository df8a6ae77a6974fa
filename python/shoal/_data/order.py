"""An epoch's order: which samples it visits, and how they fall into steps."""

import hashlib
import re
from array import array
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, TypeAlias

import numpy as np
import torch

from shoal._data.seeds import GENERATOR_TYPES, seeded
from shoal._errors import UsageError

# What a sampler yields, to be looked up in the dataset. Nearly always integers.
Keys: TypeAlias = "range | array[int] | list[Any]"
# Run-length: a count of steps, and the samples in each.
Runs: TypeAlias = list[tuple[int, int]]

_KEYS_AT_A_TIME = 1 << 16


@dataclass(frozen=True)
class Order:
    keys: Keys
    runs: Runs

    def steps(self) -> int:
        return sum(count for count, _ in self.runs)

    def fingerprint(self) -> int:
        """Non-zero, 64 bits, and the same in every process that has this order."""
        digest = hashlib.blake2b(repr(self.runs).encode(), digest_size=8)
        if isinstance(self.keys, array):
            digest.update(self.keys)
        else:
            # An object without a repr of its own shows its address, which differs by process.
            digest.update(re.sub(r" at 0x[0-9a-f]+", "", repr(self.keys)).encode())
        return int.from_bytes(digest.digest(), "little") or 1


def even_runs(samples: int, batch: int) -> Runs:
    """Steps of `batch` samples, and a short one for the rest."""
    whole, rest = divmod(samples, batch)
    return [(count, size) for count, size in [(whole, batch), (1, rest)] if count and size]


def runs_of(sizes: Iterable[int]) -> Runs:
    return [(sum(1 for _ in alike), size) for size, alike in groupby(sizes)]


def length_of(thing: object) -> int | None:
    try:
        return len(thing) if isinstance(thing, Sized) else None
    except (TypeError, NotImplementedError):  # a wrapper around something that has no length
        return None


def nested_samplers(sampler: object) -> list[object]:
    """The sampler and those that it wraps, as a batch sampler does."""
    found: list[object] = []
    while sampler is not None and not any(sampler is other for other in found):
        found.append(sampler)
        sampler = getattr(sampler, "sampler", None)
    return found


def _is_integer(key: object) -> bool:
    if isinstance(key, torch.Tensor):
        return key.dim() == 0 and key.dtype in (torch.int32, torch.int64)
    return (type(key) is int or isinstance(key, np.integer)) and abs(int(key)) < 2**63


def _collect(keys: Iterator[Any], limit: int) -> Keys:
    """Reads in parts, so that a large order never exists as Python integers."""
    collected: array[int] | list[Any] = array("q")
    while part := list(islice(keys, _KEYS_AT_A_TIME)):
        if isinstance(collected, array) and not all(map(_is_integer, part)):
            collected = list(collected)
        collected.extend(part)
        if len(collected) > limit:
            raise UsageError(
                f"the loader's sampler gave more than {limit} samples and seems endless; give it "
                "an end and a __len__, and use job.steps(n) to train across epochs"
            )
    return collected


def draw_keys(sampler: object, keys: Iterable[Any], *, epoch: int, seed: int, limit: int) -> Keys:
    """Runs `keys`, which reads from `sampler`, so that every worker gets the same ones."""
    samplers = nested_samplers(sampler)
    generators = [
        value
        for each in samplers
        for _, value in sorted(getattr(each, "__dict__", {}).items())
        if isinstance(value, GENERATOR_TYPES)
    ]
    with seeded(seed, generators):
        for each in samplers:
            if hasattr(each, "set_epoch"):
                each.set_epoch(epoch)
        return _collect(iter(keys), limit)


def flatten(batches: Iterable[Iterable[Any]], sizes: list[int]) -> Iterator[Any]:
    """Yields the keys of all batches, and notes the size of each."""
    for batch in batches:
        keys = list(batch)
        if not keys:
            raise UsageError(f"batch {len(sizes)} of the loader's batch sampler is empty")
        sizes.append(len(keys))
        yield from keys
