"""Puts a job together from the script's objects, and takes it apart."""

import dataclasses
import os
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from shoal import _core
from shoal._blocks import BlockPieces
from shoal._check import CheckedPieces
from shoal._checkpoint import Checkpoints
from shoal._conversation import Conversation
from shoal._data import open_source, seed_everything
from shoal._data.seeds import derive_seed
from shoal._errors import Error, UsageError
from shoal._launch import Launch
from shoal._loops import Loops
from shoal._model import Model
from shoal._optimizers import Optimizers, as_list
from shoal._options import Options
from shoal._pieces import Pieces
from shoal._scaler import Scaler
from shoal._schedule import Replayed, Schedule
from shoal._tiers import OnServers


class Assembly:
    def __init__(
        self,
        module: nn.Module,
        optimizer: object,
        loader: object,
        scheduler: object,
        scaler: object,
        global_batch: int | None,
        resume: object,
        options: Options,
    ) -> None:
        self.launch = Launch.from_environment()
        if self.launch.check_report:
            checked = options.synchronisation.without_blocks()
            options = dataclasses.replace(options, synchronisation=checked)
        in_blocks = options.synchronisation.in_blocks
        if in_blocks and isinstance(scheduler, Replayed):
            raise UsageError('sync="block" takes steps again, which a framework\'s loop cannot')
        self._options = options
        self._pid = os.getpid()
        self._closed = False
        self._source = open_source(
            loader,
            global_batch=global_batch,
            seed=options.seed,
            deterministic=options.deterministic,
        )
        if 0 < self._source.largest_piece < options.piece_multiple:
            raise UsageError(
                f"piece_multiple is {options.piece_multiple}, but the loader's batches have only "
                f"{self._source.largest_piece} samples"
            )
        each = as_list(optimizer)
        model = Model(
            module, (p for o in each for group in o.param_groups for p in group["params"])
        )
        optimizers = Optimizers(each, model, in_blocks)
        try:
            options.synchronisation.check(
                deterministic=options.deterministic, why_not_native=optimizers.why_not_native
            )
            self.parts = Checkpoints(
                model,
                optimizers,
                Schedule(scheduler, options.scheduler_interval, optimizers),
                Scaler(scaler, each),
                self._source.traits | {"the optimizer": optimizers.names},
                options.ema_decay is not None,
            )
            resumed = None if resume is None else self.parts.load(resume)
            if in_blocks and resumed is not None and resumed.applied:
                raise UsageError(
                    "resume was saved with samples of later batches applied already, which "
                    'sync="block" cannot skip; resume from a state saved at the end of an epoch'
                )
            talk = Conversation(self.parts, options, self._charter(), self.launch, resumed)
        except BaseException:
            optimizers.detach()
            raise
        talk.place |= {
            "prefetch": self._source.prefetch,
            "largest_piece": self._source.largest_piece,
        }
        pieces = (
            CheckedPieces(talk, options, self._source.largest_piece)
            if self.launch.check_report
            else (BlockPieces if in_blocks else Pieces)(talk, options)
        )
        self._loops = Loops(talk, self._source, pieces)

    def _charter(self) -> _core.Charter:
        parts, options = self.parts, self._options
        charter = _core.Charter()
        parts.model.describe(charter)
        options.synchronisation.describe(charter)
        # In a block, the teams do all this themselves.
        if not options.synchronisation.in_blocks:
            parts.scaler.describe(charter)
            charter.replicated = not parts.optimizers.native
            charter.clip_norm = float(options.clip_grad_norm or 0)
        charter.deterministic = bool(options.deterministic)
        charter.ema_decay = float(options.ema_decay or 0)
        # BatchNorm cannot train on one sample.
        normalises = any(isinstance(each, _BatchNorm) for each in parts.model.module.modules())
        pairs = normalises and self._source.largest_piece != 1
        charter.piece_multiple = max(int(options.piece_multiple), 2 if pairs else 1)
        # Snapshots store these, and a resume compares them as text. So their keys and the spelling
        # of their values are frozen, and a new trait must be left out while it is at its default.
        traits = (
            parts.data_traits | parts.schedule.traits() | parts.scaler.traits() | options.traits()
        )
        traits["where the optimizer runs"] = (
            "the servers" if parts.optimizers.native else "the workers"
        )
        if options.deterministic:
            traits["the loader's batch size"] = str(self._source.largest_piece)
        charter.traits = traits
        return charter

    def start(self) -> Loops:
        talk = self._loops.talk
        talk.ask(_core.Ask.Start)
        if self.launch.worker > 0:
            # With the step, so that a restarted worker does not repeat its draws.
            seed = derive_seed("worker", self._options.seed, self.launch.worker, talk.loaded.step)
            seed_everything(seed)
        return self._loops

    def overlaps(self, module: object, optimizer: Any) -> bool:
        """Whether a new job would use this one's parameters or optimizers."""
        optimizers = optimizer if isinstance(optimizer, list | tuple) else [optimizer]
        parameters = module.parameters() if isinstance(module, nn.Module) else ()
        return any(each in self.parts.optimizers.all for each in optimizers) or any(
            id(parameter) in self.parts.model.index_of for parameter in parameters
        )

    def retire(self) -> None:
        """Gives the optimizers their state back, so that the script can go on from it."""
        if self._closed or os.getpid() != self._pid:
            return
        talk, optimizers = self._loops.talk, self.parts.optimizers
        try:
            # An optimizer has state only if the script has loaded some since.
            if isinstance(talk.tier, OnServers) and not any(o.state for o in optimizers.all):
                talk.tier.stop_watching()
                states = talk.tier.export(talk.ask(_core.Ask.State)).optimizers
                for optimizer, state in zip(optimizers.all, states, strict=True):
                    optimizer.load_state_dict(state)
        except Error:
            pass  # The job had failed, and has said why.
        finally:
            self.close()

    def leave(self) -> None:
        """At the exit of a launched worker, whose state the others may still need."""
        if os.getpid() != self._pid:
            return
        try:
            self._loops.settle(exiting=True)
            self._loops.talk.set_in_piece(False)
            self._loops.talk.leave()
        except SystemExit:
            pass  # The job ended meanwhile, and the script's own status stands.
        finally:
            self.close()

    def close(self) -> None:
        if self._closed or os.getpid() != self._pid:
            return
        self._closed = True
        self._loops.talk.close()
        self.parts.optimizers.detach()
        self._loops.pieces.gradients.detach()
        self._loops.pieces.close_data()
        self._source.close()
