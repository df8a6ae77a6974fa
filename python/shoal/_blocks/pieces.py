"""The inner loop of sync="block". Each step of a stint is a share to the script, but it ends in an
exchange with the team, and the job hears only of the stint's drift."""

import math
import time
from collections import deque
from dataclasses import dataclass, field
from itertools import accumulate, islice

import torch

from shoal import _core
from shoal._blocks.gradients import TeamGradients
from shoal._blocks.team import Teammate
from shoal._conversation import Conversation
from shoal._core import Ask
from shoal._model import host_copy
from shoal._options import Options
from shoal._pieces import READ_AHEAD, Pieces
from shoal._tiers import InBlocks
from shoal._weighing import Means

# Only whole batches can count, so a team that may be halted in the middle of one falls back on a
# copy of its weights. It takes one this often.
_BATCHES_BETWEEN_COPIES = 8

# A worker's index, and in a stint so far its samples, its seconds, and those in the loader.
_Effort = tuple[int, int, float, float]


@dataclass
class _Stint:
    answer: _core.Answer
    batch_ends: dict[int, int]  # after so many steps, so many batches are done
    cuts: list[int]  # for each step, how many its batch is cut into
    first_step: int  # the job's, at the start of the block
    block_steps: int
    schedule: str  # as of that step
    pieces: deque[tuple[int, int, int]]  # of the steps that have yet to begin
    done: int = 0
    samples: int = 0
    seconds: float = 0.0
    waited: float = 0.0  # for the last exchange
    exchange_seconds: float = 0.0
    efforts: list[_Effort] = field(default_factory=list)
    touched: set[int] = field(default_factory=set)
    means: Means = field(default_factory=Means)
    torn: bool = False  # the optimizer is in the middle of a step
    copied_batches: int = 0
    copied_efforts: list[_Effort] = field(default_factory=list)
    copy: dict[int, torch.Tensor] = field(default_factory=dict)

    @property
    def step(self) -> int:
        """A team with fewer steps than the block strides through the schedule."""
        return self.first_step + self.done * self.block_steps // len(self.cuts)


class BlockPieces(Pieces):
    def __init__(self, talk: Conversation, options: Options) -> None:
        super().__init__(talk, options)
        assert isinstance(talk.tier, InBlocks)
        self._tier = talk.tier
        self.gradients: TeamGradients = TeamGradients(self._parts.model, talk.engine, talk.warn)
        self._teammate = Teammate(talk, self._tier, self.gradients, options.clip_grad_norm)
        self._stint: _Stint | None = None
        self._trained_in = -1  # the last epoch with a stint
        self._paused = False
        # The newest ledger when the script broke out of a stint, and the step that it was at.
        self._broke_at: tuple[_core.Ledger | None, int] = (None, 0)

    @property
    def step(self) -> int:
        if self._stint is not None:
            return self._stint.step
        # What made the script leave the inner loop must still hold when the outer one tests it.
        ledger, step = self._broke_at
        return step if ledger is self._talk.ledger else super().step

    @property
    def mid_share(self) -> bool:
        return super().mid_share or (self._stint is not None and self._stint.done > 0)

    @property
    def commit_has_begun(self) -> bool:
        return super().commit_has_begun or self.mid_share

    @property
    def _opens_epoch(self) -> bool:
        return super()._opens_epoch and self._trained_in != self.epoch

    def _ask_for_share(self) -> None:
        while not self._granted and not self.over:
            if self._stint is None:
                super()._ask_for_share()
            elif self._talk.engine.running_share != self._share:
                self._end_stint(seal=False)
            else:
                self._begin_step(self._stint)

    def _begin_share(self, answer: _core.Answer) -> None:
        terms, ledger, schedule = answer.stint, answer.ledger, self._parts.schedule
        self._share, self._trained_in = answer.share, self.epoch
        met = self._teammate.greet(answer.share, terms.place)
        if met.halted:
            return
        self.gradients.begin_stint(answer, alone=len(met.texts) == 1)
        self._parts.optimizers.read()
        self._tier.training = True
        self._stint = _Stint(
            answer,
            {steps: number for number, steps in enumerate(accumulate(terms.cuts), 1)},
            [cuts for cuts in terms.cuts for _ in range(cuts)],
            ledger.step,
            terms.block_end - ledger.batch,
            schedule.mark(self.epoch),
            deque(answer.pieces + answer.upcoming),
        )
        self._clock = time.perf_counter()

    def _begin_step(self, stint: _Stint) -> None:
        while stint.pieces and stint.pieces[0][0] == stint.done:
            self._granted.append(stint.pieces.popleft()[1:])
        stint.samples += sum(end - begin for begin, end in self._granted)
        foreseen = self._talk.place["prefetch"] + READ_AHEAD
        self._upcoming = [piece[1:] for piece in islice(stint.pieces, foreseen)]
        self._weight = self._seconds = 0.0
        self._means = Means()
        self.gradients.begin_step()
        self._parts.schedule.advance_to(stint.step, self.epoch)
        if not self._granted:
            # A short batch has nothing for this worker, which must take the step all the same.
            self._parts.schedule.before_piece(stint.step, self.epoch)
            self._seal()

    def _begin_piece(self) -> None:
        if self._paused and self._stint is not None:
            # What job.every() let the script log and note must not wait for the block's end.
            self._talk.ask(Ask.Sync)
        self._paused = False
        super()._begin_piece()

    def _seal(self) -> None:
        stint, parts = self._stint, self._parts
        assert stint is not None
        # An answer from the job, as for job.state_dict(), takes the schedule back to the merge.
        parts.schedule.advance_to(stint.step, self.epoch)
        parts.optimizers.read()
        self._find_trainable()
        batches = stint.batch_ends.get(stint.done + 1)
        stint.seconds += self._seconds
        mine = {
            "weight": self._weight,
            "logged": self._means.result(),
            "effort": (self._talk.launch.worker, stint.samples, stint.seconds, self._data_seconds),
            "waited": stint.waited,
        }
        asked = time.perf_counter()
        summed, notes = self._teammate.sum(
            self._share, stint.step, mine, self._trainable, batches is not None
        )
        if summed.halted:
            self._end_stint(seal=summed.seals)
            return
        # The optimizer's time counts with the next piece's.
        self._clock = time.perf_counter()
        stint.waited = self._clock - asked
        # All but the last to come also waited for a teammate, which is no transfer.
        stint.exchange_seconds += min(note["waited"] for note in notes)
        stint.efforts = [note["effort"] for note in notes]
        means, norm = self.gradients.take_means(summed, self._weight)
        for note in notes:
            stint.means.add(note["logged"], note["weight"])
        stint.means.add({"lr": parts.optimizers.groups[0].lr}, 1)
        if math.isfinite(norm):
            stint.means.add({"grad_norm": norm}, 1)
        stint.touched.update(means)
        stint.torn = True
        self._teammate.step(means, norm, stint.step, stint.cuts[stint.done])
        stint.torn = False
        stint.done += 1
        self._teammate.note_steps(self._share, stint.done)
        if stint.done == len(stint.cuts):
            self._end_stint(seal=stint.answer.stint.place == 0)
        elif (
            batches
            and batches % _BATCHES_BETWEEN_COPIES == 0
            and len(stint.cuts) > len(stint.batch_ends)
        ):
            stint.copied_batches, stint.copied_efforts = batches, stint.efforts
            stint.copy = {i: host_copy(values) for i, values in self._weights(stint).items()}

    def _weights(self, stint: _Stint) -> dict[int, torch.Tensor]:
        return {i: self._parts.model.parameters[i] for i in stint.touched & self._tier.moved}

    def _end_stint(self, *, seal: bool) -> None:
        """The model keeps its weights until the next request, for a script that has broken out."""
        stint, self._stint = self._stint, None
        if stint is None:
            return
        self._tier.training = False
        self._upcoming = []
        self._parts.model.find_changed_buffers()
        batches, weights = stint.batch_ends.get(stint.done), self._weights(stint)
        efforts = stint.efforts
        if batches is None or stint.torn:
            batches, weights, efforts = stint.copied_batches, stint.copy, stint.copied_efforts
        if not seal or batches == 0:
            return
        sealed = _core.Sealed()
        sealed.set_batches(batches)
        sealed.seconds, sealed.data_seconds = stint.seconds, self._data_seconds
        sealed.transfer_seconds = stint.exchange_seconds
        for effort in efforts:
            sealed.add_teammate(*effort)
        sealed.schedule = stint.schedule
        sealed.buffers = self._parts.model.changed_buffers()
        sealed.metrics = stint.means.result()
        self.gradients.seal_drift(stint.answer, sealed, self._tier, weights)
        self._teammate.note_steps(self._share, stint.done, sealed=True)

    def _drop_share(self) -> None:
        super()._drop_share()
        self._end_stint(seal=False)

    def pause(self) -> None:
        """The team waits, since a worker that stepped aside would miss a whole block."""
        self._clock = None
        self._paused = True

    def abandon(self) -> None:
        if self._stint is not None and self._talk.is_open:
            self._broke_at = (self._talk.ledger, self._stint.step)
            self._end_stint(seal=self._stint.answer.stint.place == 0)
        super().abandon()
