"""Job's keywords, checked."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from shoal._data.batches import positive_count
from shoal._errors import UsageError
from shoal._synchronisation import Synchronisation


@dataclass(frozen=True)
class Options:
    scheduler_interval: str
    clip_grad_norm: float | None
    piece_multiple: int
    ema_decay: float | None
    deterministic: bool
    seed: int
    synchronisation: Synchronisation
    optimizer_state: str

    def __post_init__(self) -> None:
        if self.scheduler_interval not in ("step", "epoch"):
            raise UsageError(
                f'scheduler_interval must be "step" or "epoch", not {self.scheduler_interval!r}'
            )
        if self.optimizer_state not in ("auto", "device", "host"):
            raise UsageError(
                'optimizer_state, or SHOAL_OPTIMIZER_STATE, must be "auto", "device" or "host", '
                f"not {self.optimizer_state!r}"
            )
        positive_count("piece_multiple", self.piece_multiple)
        _check_between("clip_grad_norm", self.clip_grad_norm, math.inf, "a positive number")
        _check_between("ema_decay", self.ema_decay, 1, "between 0 and 1")
        if isinstance(self.seed, bool) or not isinstance(self.seed, Integral):
            raise UsageError(f"seed must be an integer, not {self.seed!r}")

    def traits(self) -> dict[str, str]:
        """Stored and compared as text, so frozen. Leave a new one out while at its default."""
        return {
            "clip_grad_norm": str(self.clip_grad_norm and float(self.clip_grad_norm)),
            "piece_multiple": str(self.piece_multiple),
            "ema_decay": str(self.ema_decay),
            "deterministic": str(bool(self.deterministic)),
        } | self.synchronisation.traits()


def _check_between(name: str, value: object, limit: float, wanted: str) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < limit:
        raise UsageError(f"{name} must be {wanted}, not {value!r}")
