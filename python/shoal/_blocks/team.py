"""One worker's part in its team's steps. All take each step with the same mean gradient and the
same optimizer state, and so keep the same weights."""

import json
import math
from typing import Any

import torch

from shoal import _core
from shoal._blocks.gradients import TeamGradients
from shoal._conversation import Conversation
from shoal._errors import Error, UsageError
from shoal._tiers import InBlocks
from shoal._tiers.packing import pack, unpack

# Without a scaler to back off, the weights do not change while steps are skipped.
_MOST_SKIPPED_STEPS = 100
_SKIPS_TO_WARN_OF = 3


def _laid_out_as(parameter: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    ways = [(each.device, each.dtype, each.stride()) for each in (parameter, values)]
    return values if ways[0] == ways[1] else torch.empty_like(parameter).copy_(values)


class Teammate:
    def __init__(
        self, talk: Conversation, tier: InBlocks, gradients: TeamGradients, clip: float | None
    ) -> None:
        self._talk = talk
        self._parts = talk.parts
        self._tier = tier
        self._gradients = gradients
        self._clip = clip
        # The optimizer's state is that after some steps of a stint, whose numbers only grow. A
        # state that has seen none is like no other, and the first worker's is the best of those.
        self._stint, self._steps = 0, -talk.launch.worker - 1
        self._sealed = False
        self._written: set[str] = set()  # the groups' values that the optimizer itself changes
        self._skipped = 0
        self._usual_norm = 0.0  # in this stint

    def greet(self, stint: int, place: int) -> _core.Exchanged:
        """Gives every teammate the newest optimizer state that any of them has."""
        self._usual_norm = 0.0
        mine = [self._stint, self._sealed, self._steps]
        met = self._talk.exchange(stint, _core.Contribution(json.dumps(mine)))
        if met.halted:
            return met
        states = [json.loads(text) for text in met.texts]
        newest, _, steps = best = max(states)
        donor = states.index(best)
        heirs = [
            other
            for other, state in enumerate(states)
            if other != donor and (newest == 0 or state[::2] != best[::2])
        ]
        if not heirs:
            return met
        parts, contribution = self._parts, _core.Contribution("")
        if place == donor:
            parts.optimizers.read()
            groups, scaler = parts.optimizers.text, parts.scaler.position
            parcel = pack(parts.model, parts.optimizers, {}, groups=groups, scaler=scaler)
            contribution.set_parcel(parcel, heirs)
        met = self._talk.exchange(stint, contribution)
        if place in heirs and not met.halted:
            _, values = unpack(parts.model, parts.optimizers, met.parcel)
            parts.schedule.adopt_groups(values["groups"])
            parts.scaler.move_to(*values["scaler"])
            self._stint, self._steps = newest, steps
        return met

    def sum(
        self,
        stint: int,
        step: int,
        note: dict[str, Any],
        trainable: list[int],
        ends_batch: bool,
    ) -> tuple[_core.Exchanged, list[dict[str, Any]]]:
        """Also returns each teammate's `note`, which has at least its `weight`."""
        values = self._parts.optimizers.values | {"the number of trained tensors": len(trainable)}
        contribution = _core.Contribution(json.dumps(note | {"values": values}))
        contribution.ends_batch = ends_batch
        self._gradients.contribute(contribution, note["weight"], trainable)
        summed = self._talk.exchange(stint, contribution)
        notes = [json.loads(text) for text in summed.texts]
        for theirs in (each["values"] for each in notes if each["values"] != values):
            for key in sorted(values.keys() - self._written):
                if values[key] != theirs.get(key, "absent"):
                    raise UsageError(
                        f"in step {step}, {key} is {values[key]} on this worker, but "
                        f"{theirs.get(key, 'absent')} on another. A worker may see no piece of a "
                        "step, or several, so set such values in Job(scheduler=fn), which is "
                        "called as fn(step, epoch) before each piece"
                    )
        return summed, notes

    def step(self, means: dict[int, torch.Tensor], norm: float, step: int, cuts: int) -> None:
        """The step is one of `cuts` on its batch."""
        parts, finite = self._parts, math.isfinite(norm)
        self._skipped = 0 if finite else self._skipped + 1
        parts.scaler.update(finite)
        if finite:
            # The constant is torch.nn.utils.clip_grad_norm_'s.
            clip = min(1.0, self._clip / (norm + 1e-6)) if self._clip else 1.0
            damping, self._usual_norm = _core.damp_spike(clip * norm, 1 / cuts, self._usual_norm)
            self._apply(means, clip * damping)
        elif not parts.scaler.enabled:
            self._complain(means, step)
            # The forward pass may have spoilt the buffers.
            parts.model.find_changed_buffers()
            parts.model.load_buffers(self._talk.loaded.buffers)

    def note_steps(self, stint: int, steps: int, *, sealed: bool = False) -> None:
        """Of a stint that was halted, the state that goes with the sealed drift is the best."""
        self._stint, self._steps, self._sealed = stint, steps, sealed

    @torch.no_grad()
    def _apply(self, means: dict[int, torch.Tensor], factor: float) -> None:
        optimizers, parameters = self._parts.optimizers, self._parts.model.parameters
        self._tier.before_stepping(list(means))
        for index, mean in means.items():
            gradient = _laid_out_as(parameters[index], mean)
            parameters[index].grad = gradient if factor == 1 else gradient.mul_(factor)
        before = optimizers.values
        with optimizers.allowed():
            for optimizer in optimizers.all:
                optimizer.step()
        for index in means:
            parameters[index].grad = None
        if optimizers.read():
            self._written.update(k for k, v in optimizers.values.items() if before.get(k) != v)

    def _complain(self, means: dict[int, torch.Tensor], step: int) -> None:
        names = self._parts.model.names
        bad = next((names[i] for i, mean in means.items() if not mean.isfinite().all()), None)
        cause = f"the gradient of {bad} is not finite" if bad else "the gradient's norm overflows"
        if self._skipped >= _MOST_SKIPPED_STEPS:
            raise Error(f"{self._skipped} steps in a row were skipped. In the last, {cause}")
        if self._skipped <= _SKIPS_TO_WARN_OF:
            self._talk.warn(f"step {step} is skipped: {cause}")
