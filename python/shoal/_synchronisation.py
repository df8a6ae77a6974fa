"""Job's keywords for how workers keep in step, checked."""

import os
from dataclasses import dataclass, replace

from shoal import _core
from shoal._core import BlockRule, Compression, Sync
from shoal._data.batches import positive_count
from shoal._errors import UsageError

_MODES = {mode.name.lower(): mode for mode in Sync}
_COMPRESSIONS = {"bf16": Compression.Bf16, "1bit": Compression.OneBit}
_DEFAULT_STALENESS = {Sync.Community: 8, Sync.Stale: 3}
_MOST_STALENESS = 1000
_BLOCK_RULES = {rule.name.lower(): rule for rule in BlockRule}
_DEFAULT_BLOCK_STEPS = 50
_MOST_BLOCK_STEPS = 100_000


@dataclass(frozen=True)
class Synchronisation:
    mode: Sync
    staleness: int
    compression: Compression
    block_steps: int
    block_rule: BlockRule

    @classmethod
    def from_keywords(
        cls,
        sync: str | None,
        staleness: int | None,
        compression: str | None,
        block_steps: int | None,
        block_rule: str | None,
    ) -> "Synchronisation":
        """A keyword wins over the launcher's flag."""
        if sync is None:
            sync = os.environ.get("SHOAL_SYNC") or "exact"
        if compression is None:
            compression = os.environ.get("SHOAL_COMPRESSION") or None
        if sync not in list(_MODES):
            raise UsageError(f"sync must be one of {', '.join(_MODES)}, not {sync!r}")
        if compression not in [None, *_COMPRESSIONS]:
            choices = " or ".join(_COMPRESSIONS)
            raise UsageError(f"compression must be {choices}, not {compression!r}")
        mode = _MODES[sync]
        return cls(
            mode,
            _checked_staleness(mode, staleness),
            Compression.Off if compression is None else _COMPRESSIONS[compression],
            *_checked_block(mode, block_steps, block_rule),
        )

    @property
    def in_blocks(self) -> bool:
        return self.mode == Sync.Block

    def without_blocks(self) -> "Synchronisation":
        """For `shoal check`, which looks at single steps."""
        return replace(self, mode=Sync.Exact) if self.in_blocks else self

    def check(self, *, deterministic: bool, why_not_native: str | None) -> None:
        """Refuses what compression, or an inexact mode, cannot do."""
        if deterministic and self.compression != Compression.Off:
            raise UsageError(
                "only what crosses between hosts is compressed, so the result depends on where "
                "each piece ran; leave out compression or deterministic=True"
            )
        if self.mode == Sync.Exact:
            return
        mode = f'sync="{self.mode.name.lower()}"'
        if deterministic:
            raise UsageError(
                f"with {mode} the result depends on the workers' timing; leave out "
                'deterministic=True, or use sync="exact"'
            )
        if why_not_native and not self.in_blocks:
            raise UsageError(
                f"{mode} needs SGD, Adam or AdamW on the servers, but {why_not_native}. A worker "
                "that runs the optimizer itself cannot skip a step"
            )

    def traits(self) -> dict[str, str]:
        names = {kind: name for name, kind in _COMPRESSIONS.items()}
        return {
            "sync": self.mode.name.lower(),
            "staleness": str(self.staleness or None),
            "compression": str(names.get(self.compression)),
            "block_steps": str(self.block_steps or None),
            "block_rule": self.block_rule.name.lower(),
        }

    def describe(self, charter: _core.Charter) -> None:
        charter.sync = self.mode
        charter.staleness = self.staleness
        charter.compression = self.compression
        charter.block_steps = self.block_steps
        charter.block_rule = self.block_rule


def _checked_block(mode: Sync, steps: int | None, rule: str | None) -> tuple[int, BlockRule]:
    if mode != Sync.Block:
        if steps is not None or rule is not None:
            raise UsageError('block_steps and block_rule are for sync="block"; leave them out')
        return 0, BlockRule.Cntk
    if rule not in [None, *_BLOCK_RULES]:
        raise UsageError(f"block_rule must be {' or '.join(_BLOCK_RULES)}, not {rule!r}")
    steps = _DEFAULT_BLOCK_STEPS if steps is None else positive_count("block_steps", steps)
    if steps > _MOST_BLOCK_STEPS:
        raise UsageError(f"block_steps must be at most {_MOST_BLOCK_STEPS}, not {steps}")
    return steps, _BLOCK_RULES[rule or "cntk"]


def _checked_staleness(mode: Sync, staleness: int | None) -> int:
    if staleness is None:
        return _DEFAULT_STALENESS.get(mode, 0)
    if mode not in _DEFAULT_STALENESS:
        raise UsageError('staleness is for sync="community" and sync="stale"; leave it out')
    if positive_count("staleness", staleness) > _MOST_STALENESS:
        raise UsageError(f"staleness must be at most {_MOST_STALENESS}, not {staleness}")
    return int(staleness)
