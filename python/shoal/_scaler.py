"""A GradScaler whose scale is the job's."""

from typing import Any

from torch.optim import Optimizer

from shoal import _core
from shoal._errors import UsageError


class Scaler:
    """The script scales its loss as ever. The coordinator skips steps and moves the scale."""

    def __init__(self, scaler: Any, optimizers: list[Optimizer]) -> None:
        if scaler is not None and not hasattr(scaler, "get_growth_interval"):
            raise UsageError(f"scaler must be a torch.amp.GradScaler, not {type(scaler).__name__}")
        self.given = scaler
        self._scaler = scaler if scaler is not None and scaler.is_enabled() else None
        self._optimizers = optimizers
        self._loaded = (1.0, -1)

    def describe(self, charter: _core.Charter) -> None:
        if self._scaler is not None:
            charter.scaler_interval = self._scaler.get_growth_interval()
            charter.scaler_growth = self._scaler.get_growth_factor()
            charter.scaler_backoff = self._scaler.get_backoff_factor()

    def traits(self) -> dict[str, str]:
        return {"the scaler": "off" if self._scaler is None else "on"}

    def write(self, ledger: _core.Ledger) -> None:
        if self._scaler is not None:
            state = self._scaler.state_dict()
            ledger.loss_scale, ledger.good_steps = state["scale"], state["_growth_tracker"]

    def load(self, ledger: _core.Ledger) -> None:
        if self._scaler is not None and self._loaded != (ledger.loss_scale, ledger.good_steps):
            self._loaded = (ledger.loss_scale, ledger.good_steps)
            moved = {"scale": ledger.loss_scale, "_growth_tracker": ledger.good_steps}
            self._scaler.load_state_dict(self._scaler.state_dict() | moved)

    @property
    def scale(self) -> float:
        return self._loaded[0]

    def take_scale(self) -> float:
        """The factor that is in the piece's gradient: none if the script called unscale_()."""
        if self._scaler is None:
            return 1.0
        unscaled = set(getattr(self._scaler, "_per_optimizer_states", ()))
        if not unscaled:
            return self.scale
        for optimizer in self._optimizers:
            if id(optimizer) not in unscaled:
                self._scaler.unscale_(optimizer)
        # This only makes the scaler forget, so that the next piece may be unscaled too.
        self._scaler.update(new_scale=self.scale)
        return 1.0
