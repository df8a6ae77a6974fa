"""The data side of a job: each epoch's order of samples, and the loading of any piece of it."""

from shoal._data.batches import Batches
from shoal._data.epoch import Epoch
from shoal._data.seeds import piece_seed, seed_everything
from shoal._data.source import Source, open_source

__all__ = ["Batches", "Epoch", "Source", "open_source", "piece_seed", "seed_everything"]
