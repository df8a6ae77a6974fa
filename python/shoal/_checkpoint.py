"""job.state_dict(), and starting from one."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from shoal import _core
from shoal._errors import UsageError
from shoal._model import Model, host_copy
from shoal._optimizers import Optimizers
from shoal._scaler import Scaler
from shoal._schedule import Schedule
from shoal._tiers import TrainedState

VERSION = 1


@dataclass
class Position:
    """As `resume=`, for a model and an optimizer that a framework has loaded already."""

    step: int
    epoch: int
    batch: int


@dataclass
class Resumed:
    trained: TrainedState | None
    step: int
    epoch: int
    batch: int
    applied: list[tuple[int, int]]
    state: dict[str, Any]


def _one_or_list(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items or None


def _as_list(saved: Any) -> list[Any]:
    return saved if isinstance(saved, list) else [] if saved is None else [saved]


def _position_of(ledger: _core.Ledger) -> dict[str, Any]:
    position = {"step": ledger.step, "epoch": ledger.epoch, "batch": ledger.batch}
    # Only the inexact modes apply samples out of their order.
    return position | {"applied": ledger.applied} if ledger.applied else position


@dataclass
class Checkpoints:
    model: Model
    optimizers: Optimizers
    schedule: Schedule
    scaler: Scaler
    # What must hold for a saved position to mean the same samples.
    data_traits: dict[str, str]
    averaged: bool

    def save(self, trained: TrainedState, ledger: _core.Ledger) -> dict[str, Any]:
        model = self.model
        momenta = {model.names[index]: values for index, values in trained.block_momenta.items()}
        return {
            "version": VERSION,
            "model": self._model_with(trained.weights),
            "optimizer": _one_or_list(trained.optimizers),
            "scheduler": _one_or_list(
                [copy.deepcopy(s.state_dict()) for s in self.schedule.schedulers]
            ),
            "scaler": None if self.scaler.given is None else self.scaler.given.state_dict(),
            "ema": self._model_with(trained.averages) if self.averaged else None,
            "position": _position_of(ledger),
            "state": {key: json.loads(text) for key, text in ledger.state.items()},
            "data": dict(self.data_traits),
            # What `model` and `ema` cannot hold: fp32 values of narrower weights, and parameters
            # that only the optimizer has.
            "master": {
                kind: {
                    model.names[index]: values
                    for index, values in tensors.items()
                    if values.dtype != model.parameters[index].dtype or not model.keys[index]
                }
                for kind, tensors in (("model", trained.weights), ("ema", trained.averages))
            },
        } | ({"block_momentum": momenta} if momenta else {})

    def _model_with(self, weights: dict[int, torch.Tensor]) -> dict[str, Any]:
        model = self.model
        state = model.module.state_dict()
        for index, parameter in enumerate(model.parameters):
            if index in weights:
                values = weights[index].to(parameter.dtype)
            else:
                values = host_copy(parameter)
            state.update(dict.fromkeys(model.keys[index], values))
        for keys, shadow in zip(model.buffer_keys, model.shadows, strict=True):
            state.update(dict.fromkeys(keys, host_copy(shadow)))
        return state

    def load(self, saved: object) -> Resumed:
        """Loads the script's objects, and returns what only the job can take."""
        if isinstance(saved, Position):
            return Resumed(None, saved.step, saved.epoch, saved.batch, [], {})
        # First, since a newer format may have other keys.
        version = saved.get("version") if isinstance(saved, Mapping) else None
        if isinstance(version, int) and version > VERSION:
            raise UsageError(
                f"resume has format version {version}, and this Shoal reads up to {VERSION}: "
                "upgrade Shoal"
            )
        if not isinstance(saved, Mapping) or version != VERSION or {"position", "data"} - {*saved}:
            raise UsageError(
                "resume must be what job.state_dict() returned; to start from other weights, load "
                "them into the model before Job(...)"
            )
        for trait, here in self.data_traits.items():
            if saved["data"].get(trait) != here:
                there = saved["data"].get(trait, "absent")
                raise UsageError(f"{trait} is {here} here, but {there} in the run that it resumes")
        try:
            return self._load(saved)
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise UsageError(f"resume does not fit this script: {error}") from error

    @torch.no_grad()
    def _load(self, saved: Mapping[str, Any]) -> Resumed:
        model = self.model
        trained = TrainedState(optimizers=_as_list(saved["optimizer"]))
        parts = (
            ("optimizers", self.optimizers.all, trained.optimizers),
            ("schedulers", self.schedule.schedulers, _as_list(saved["scheduler"])),
        )
        for name, own, states in parts:
            if len(own) != len(states):
                raise ValueError(f"it has {len(states)} {name}, and the script has {len(own)}")
        model.module.load_state_dict(saved["model"])
        model.take_buffers()
        for _, own, states in parts:
            for part, state in zip(own, states, strict=True):
                part.load_state_dict(copy.deepcopy(state))
        if self.scaler.given is not None and saved["scaler"]:
            self.scaler.given.load_state_dict(saved["scaler"])

        for index, name in enumerate(model.names):
            if name in saved["master"]["model"]:
                trained.weights[index] = saved["master"]["model"][name]
                model.parameters[index].copy_(trained.weights[index])
            if name in saved.get("block_momentum", ()):
                shape = model.parameters[index].shape
                trained.block_momenta[index] = saved["block_momentum"][name].view(shape)
            if name in saved["master"]["ema"]:
                trained.averages[index] = saved["master"]["ema"][name]
            elif saved["ema"] is not None and model.keys[index]:
                trained.averages[index] = saved["ema"][model.keys[index][0]]
        step, epoch, batch = (int(saved["position"][key]) for key in ("step", "epoch", "batch"))
        self.schedule.start_at(step, epoch)
        applied = [(int(begin), int(end)) for begin, end in saved["position"].get("applied", [])]
        return Resumed(trained, step, epoch, batch, applied, dict(saved["state"]))
