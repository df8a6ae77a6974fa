"""Train one PyTorch model on unequal, shared or preemptible workers."""

from importlib import metadata as _metadata

from shoal import nn
from shoal._data import Batches
from shoal._errors import Error, UsageError
from shoal._job import Job
from shoal._launch import choose_device as _choose_device

try:
    __version__ = _metadata.version("shoal")
except _metadata.PackageNotFoundError:  # a bare copy of the package
    __version__ = "unknown"

Batches.__module__ = Job.__module__ = __name__
_choose_device()

__all__ = ["Batches", "Error", "Job", "UsageError", "nn"]
