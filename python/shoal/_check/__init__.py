"""The Python side of `shoal check`, which says whether a script meets the contract."""

from shoal._check.trials import CheckedPieces

__all__ = ["CheckedPieces"]
