"""Seeds that every worker derives alike, and ways to run code under them."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

GENERATOR_TYPES = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


def derive_seed(purpose: str, *numbers: int) -> int:
    """Returns 63 bits that are unrelated to those of any other purpose or numbers."""
    text = ",".join([purpose, *map(str, numbers)])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little") >> 1


def piece_seed(seed: int, epoch: int, begin: int) -> int:
    """The seed for training on the piece at `begin`. Its loading runs under another."""
    return derive_seed("piece", seed, epoch, begin)


def _torch_generators() -> list[torch.Generator]:
    # torch.manual_seed would also reach every back end that is not in use, at many times the cost.
    on_devices = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return [torch.default_generator, *on_devices]


def _numpy_key(seed: int) -> list[int]:
    # NumPy and `random` share an algorithm; the third word keeps their streams apart.
    return [seed & 0xFFFFFFFF, seed >> 32, 1]


def seed_everything(seed: int) -> None:
    """Seeds the global generators of torch (the CPU, and CUDA if in use), NumPy and `random`."""
    seed %= 2**64
    for generator in _torch_generators():
        generator.manual_seed(seed)
    np.random.seed(_numpy_key(seed))
    random.seed(seed)


def _borrow(generator: object, seed: int, undo: ExitStack) -> None:
    if isinstance(generator, torch.Generator):
        undo.callback(generator.set_state, generator.get_state())
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        undo.callback(setattr, bits, "state", bits.state)
        bits.state = type(bits)(seed).state
    elif isinstance(generator, np.random.RandomState):
        undo.callback(generator.set_state, generator.get_state())
        generator.seed(_numpy_key(seed))
    elif isinstance(generator, random.Random):
        undo.callback(generator.setstate, generator.getstate())
        generator.seed(seed)


@contextmanager
def seeded(seed: int, generators: Iterable[object] = ()) -> Iterator[None]:
    """Seeds the global generators and the given ones, and puts their states back afterwards."""
    with ExitStack() as undo:
        for generator in _torch_generators():
            undo.callback(generator.set_state, generator.get_state())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(random.setstate, random.getstate())
        seed_everything(seed)
        for number, own in enumerate(generators):
            _borrow(own, derive_seed("generator", seed, number), undo)
        yield
