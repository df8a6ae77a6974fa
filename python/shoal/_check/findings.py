"""Compares a step's trials, and names the cause where they differ."""

from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from shoal._check.steadiness import Steady

_VALUES_A_TENSOR = 1 << 14
# Distances are relative to the whole batch's gradient.
_ROUNDING = 1e-3
_COARSE_ROUNDING = 3e-2
# Pieces draw other numbers than the whole batch did, so they differ from it as a redraw does. The
# margin is for chance.
_NOISE_MARGIN = 2.5
_BLINDING_NOISE = 0.15

_SUMMED = (
    "the loss is a sum over the samples, or is divided by a constant, so its gradient depends on "
    'how a batch is cut; make it a mean over the piece, such as reduction="mean"'
)
_MISWEIGHTED = (
    "the loss is a mean over something other than the samples, such as tokens, and job.step() was "
    "not given their count; pass job.step(weight=count), and leave padding out of both"
)
_COMPARES = (
    "the loss compares samples, or the model lets one sample affect another, as a contrastive "
    "loss or unmasked padding does; a piece sees only its own samples, so the job would train on "
    "another loss"
)
_CARRIED = (
    "the same batch at the same weights gave another gradient the second time, so state is "
    "carried between batches, such as a hidden state or a count of them; start each sample "
    "afresh, and count with job.global_step"
)
_CLIPPED = (
    "the script clips or otherwise edits the gradient of each piece, which is not the same as "
    "doing so to the step's; remove that, and pass Job(clip_grad_norm=...)"
)
_EDITED_WEIGHTS = (
    "the script edits the weights in its loop, which a worker would do once for each of its "
    "pieces; put the edit in optimizer.register_step_post_hook(...)"
)

Gradient = dict[int, torch.Tensor]


@dataclass
class Trial:
    """One run of the script's loop body.

    "again" repeats "whole" exactly, and "redrawn" repeats it with other random numbers.
    """

    kind: Literal["whole", "again", "piece", "redrawn"]
    samples: int
    seed: int
    weight: float = 0
    raw: Gradient = field(default_factory=dict)  # as backward left it
    final: Gradient = field(default_factory=dict)  # as job.step() found it
    values: dict[str, str] = field(default_factory=dict)  # of the parameter groups


def sample_of(parameter: torch.Tensor) -> torch.Tensor:
    """Sums that stand for the gradient, so that five trials of a large model fit in memory."""
    gradient = torch.zeros(0) if parameter.grad is None else parameter.grad.detach().to_dense()
    values = gradient.flatten().float()
    if len(values) > _VALUES_A_TENSOR:
        # A prime, so that the sums do not run along columns, where a softmax's gradient cancels.
        width = _VALUES_A_TENSOR - 3
        values = torch.nn.functional.pad(values, (0, -len(values) % width)).view(-1, width).sum(0)
    return values.to("cpu", torch.float64)


def _rows(gradients: list[Gradient]) -> torch.Tensor:
    """A parameter that has no gradient in one of them gets zeros there."""
    zeros = {i: torch.zeros_like(values) for each in gradients for i, values in each.items()}
    empty = torch.zeros(0, dtype=torch.float64, device="cpu")
    return torch.stack([torch.cat([empty, *(zeros | each).values()]) for each in gradients])


def _distance(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found - expected).norm() / expected.norm().clamp(min=1e-300))


class Findings:
    def __init__(self) -> None:
        self.steps = 0
        self.left_in_piece = 0  # the size of the piece in which the script left its loop
        self._problems: list[str] = []
        self._buffers: set[str] = set()
        self._augmented = self._was_cut = False
        self._noise = 0.0

    @property
    def has_problem(self) -> bool:
        return bool(self._problems)

    def weights_were_edited(self) -> None:
        self._problems.append(_EDITED_WEIGHTS)

    def raised_in_piece(self) -> None:
        self._problems.append(
            f"the script ran a whole batch but raised on a piece of {self.left_in_piece} samples; "
            "take sizes from the piece, or pass Job(piece_multiple=...)"
        )

    def note_augmentation(self) -> None:
        self._augmented = True

    def note_buffers(self, names: list[str]) -> None:
        self._buffers.update(name for name in names if not name.endswith("num_batches_tracked"))

    def judge(self, trials: list[Trial], steady: Steady) -> None:
        """Called after each trial, since a script with carried state may not survive a piece."""
        first, last = trials[0], trials[-1]
        changed = [key for key, value in last.values.items() if first.values.get(key) != value]
        if changed:
            self._problems.append(
                f"{changed[0]} changed between two pieces of one step, so it follows a count of "
                "pieces; set it from job.global_step, or in Job(scheduler=fn)"
            )
        raw = _rows([trial.raw for trial in trials])
        if self._problems or not raw.isfinite().all() or not raw[0].any():
            return
        rounding = _COARSE_ROUNDING if steady.coarse else _ROUNDING
        if last.kind == "again" and _distance(raw[1], raw[0]) > rounding:
            self._problems.append(_CARRIED)
        if last.kind != "redrawn":
            return
        self.steps += 1
        noise = _distance(raw[-1], raw[0])
        self._noise = max(self._noise, noise if noise > rounding else 0)
        clipped = steady.clipped
        if pieces := trials[2:-1]:
            self._was_cut = True
            weights = raw.new_tensor([piece.weight for piece in pieces])
            weights /= weights.sum().clamp(min=1e-300)
            allowed = rounding + _NOISE_MARGIN * noise
            if _distance(weights @ raw[2:-1], raw[0]) > allowed:
                self._problems.append(_cause(raw[0], raw[2:-1], allowed))
            elif not clipped:
                final = _rows([trial.final for trial in trials])
                allowed = rounding + _NOISE_MARGIN * max(noise, _distance(final[-1], final[0]))
                clipped = _distance(weights @ final[2:-1], final[0]) > allowed
        if clipped:
            self._problems.append(_CLIPPED)

    def _notes(self, steady: Steady) -> list[str]:
        notes = []
        if "dropout" in steady.neutralised:
            notes.append("dropout was off for the check; in a job each worker draws its own")
        if "BatchNorm" in steady.neutralised:
            notes.append(
                "BatchNorm used its running statistics for the check; in a job it uses each "
                "piece's, so keep pieces large, or use GroupNorm"
            )
        if self._augmented:
            notes.append(
                "loading draws random numbers, so the pieces were cut from the whole batch"
            )
        if self._noise:
            blind = ", which would hide most faults" if self._noise > _BLINDING_NOISE else ""
            notes.append(f"random draws alone move the gradient by {self._noise:.1%}{blind}")
        if self._buffers:
            notes.append(
                f"training changes the buffer {min(self._buffers)}; a job averages what its "
                "workers make of it, which suits statistics but not a queue or a hidden state"
            )
        if self.steps and not self._was_cut:
            notes.append("the batches are too small to cut, so each was only run whole")
        return notes

    def report(self, steady: Steady) -> dict[str, Any]:
        problems = self._problems
        if not problems and not self.steps:
            problems = ["the loop ended before a step had a gradient that is finite and not zero"]
        findings = [{"problem": True, "text": text} for text in problems]
        findings += [{"problem": False, "text": text} for text in self._notes(steady)]
        # A problem may show before its step is complete.
        steps = max(self.steps, 1) if self._problems else self.steps
        return {"meets_contract": not problems, "steps": steps, "findings": findings}


def _cause(whole: torch.Tensor, pieces: torch.Tensor, allowed: float) -> str:
    """Independent terms make the whole gradient some combination of the pieces' gradients."""
    if _distance(pieces.sum(0), whole) <= allowed:
        return _SUMMED
    factors = torch.linalg.pinv(pieces @ pieces.T) @ (pieces @ whole)
    return _MISWEIGHTED if _distance(factors @ pieces, whole) <= allowed else _COMPARES
