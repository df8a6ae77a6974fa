"""Job's keywords, checked."""

import math
import os
from dataclasses import dataclass
from numbers import Integral, Real

from shoal._data.batches import positive_count
from shoal._errors import UsageError

_SYNC_MODES = ("exact", "community", "stale", "async", "block")
_COMPRESSIONS = ("bf16", "1bit")


@dataclass(frozen=True)
class Options:
    scheduler_interval: str
    clip_grad_norm: float | None
    piece_multiple: int
    ema_decay: float | None
    deterministic: bool
    seed: int

    def __post_init__(self) -> None:
        if self.scheduler_interval not in ("step", "epoch"):
            raise UsageError(
                f'scheduler_interval must be "step" or "epoch", not {self.scheduler_interval!r}'
            )
        positive_count("piece_multiple", self.piece_multiple)
        _check_between("clip_grad_norm", self.clip_grad_norm, math.inf, "a positive number")
        _check_between("ema_decay", self.ema_decay, 1, "between 0 and 1")
        if isinstance(self.seed, bool) or not isinstance(self.seed, Integral):
            raise UsageError(f"seed must be an integer, not {self.seed!r}")

    def traits(self) -> dict[str, str]:
        return {
            "clip_grad_norm": str(self.clip_grad_norm and float(self.clip_grad_norm)),
            "piece_multiple": str(self.piece_multiple),
            "ema_decay": str(self.ema_decay),
            "deterministic": str(bool(self.deterministic)),
        }


def _check_between(name: str, value: object, limit: float, wanted: str) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < limit:
        raise UsageError(f"{name} must be {wanted}, not {value!r}")


def check_synchronisation(sync: str | None, staleness: int | None, compression: str | None) -> None:
    """Refuses every mode but the one that is built. A keyword wins over the launcher's flag."""
    sync = sync or os.environ.get("SHOAL_SYNC") or "exact"
    compression = compression or os.environ.get("SHOAL_COMPRESSION") or None
    if sync not in _SYNC_MODES:
        raise UsageError(f"sync must be one of {', '.join(_SYNC_MODES)}, not {sync!r}")
    if compression is not None and compression not in _COMPRESSIONS:
        raise UsageError(f"compression must be {' or '.join(_COMPRESSIONS)}, not {compression!r}")
    if sync != "exact":
        raise UsageError(f'sync="{sync}" is not built yet; use sync="exact"')
    if compression is not None:
        raise UsageError(f'compression="{compression}" is not built yet; leave it out')
    if staleness is not None:
        raise UsageError('staleness is for sync="community" and sync="stale"; leave it out')
