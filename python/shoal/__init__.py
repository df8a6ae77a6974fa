"""Train one PyTorch model on unequal, shared or preemptible workers."""

from shoal._data import Batches
from shoal._errors import Error, UsageError
from shoal._job import Job

Batches.__module__ = Job.__module__ = __name__

__all__ = ["Batches", "Error", "Job", "UsageError"]
