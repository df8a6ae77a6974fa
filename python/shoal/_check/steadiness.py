"""Takes out of a script the differences between pieces that the contract allows."""

import copy
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from shoal._data.seeds import GENERATOR_TYPES

_DROPOUTS = (
    functional.dropout,
    functional.dropout1d,
    functional.dropout2d,
    functional.dropout3d,
    functional.alpha_dropout,
    functional.feature_alpha_dropout,
)
_CLIPPING_MODULE = nn.utils.clip_grad_norm_.__module__


class Steady(TorchFunctionMode):
    """Turns off dropout, and has BatchNorm use its running statistics.

    Attributes:
        neutralised: Which of the two it has met.
        coarse: It has seen arithmetic that rounds to fewer bits than float32.
        clipped: The script has called one of PyTorch's functions that clip gradients.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._model = model
        self.neutralised: set[str] = set()
        self.coarse = self.clipped = False

    @contextmanager
    def applied(self) -> Iterator[None]:
        with ExitStack() as undo:
            # These drop out inside one call, where a mode cannot see it.
            for module in self._model.modules():
                if isinstance(module, nn.RNNBase | nn.MultiheadAttention) and module.dropout:
                    undo.callback(setattr, module, "dropout", module.dropout)
                    module.dropout = 0.0
                    self.neutralised.add("dropout")
            # A compiled model would be compiled again for each size of piece.
            if hasattr(torch.compiler, "set_stance"):
                undo.enter_context(torch.compiler.set_stance("force_eager"))
            with self:
                yield

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        self.clipped = self.clipped or _is_clipping(sys._getframe(1))
        if func in _DROPOUTS and kwargs.get("training") and kwargs.get("p"):
            kwargs["training"] = False
            self.neutralised.add("dropout")
        elif func is functional.scaled_dot_product_attention and kwargs.get("dropout_p"):
            kwargs["dropout_p"] = 0.0
            self.neutralised.add("dropout")
        elif func is functional.batch_norm and kwargs.get("training"):
            values, mean, variance = args
            if mean is None:
                mean, variance = values.new_zeros(values.size(1)), values.new_ones(values.size(1))
            args, kwargs["training"] = (values, mean, variance), False
            self.neutralised.add("BatchNorm")
        result = func(*args, **kwargs)
        if isinstance(result, torch.Tensor):
            # A GPU may convolve in TF32.
            self.coarse |= result.is_cuda or result.dtype in (torch.float16, torch.bfloat16)
        return result


def _is_clipping(frame: FrameType) -> bool:
    """Also true while the limit is out of reach, which the gradients would not show."""
    if frame.f_globals.get("__name__") != _CLIPPING_MODULE:
        return False
    limit = frame.f_locals.get("max_norm", frame.f_locals.get("clip_value"))
    return isinstance(limit, int | float) and limit < math.inf


def generators_in_reach(model: nn.Module) -> list[object]:
    """Random generators that the script keeps in its variables or in its model."""
    scopes: list[Mapping[str, Any]] = [vars(module) for module in model.modules()]
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        scopes += [frame.f_locals, frame.f_globals]
        frame = frame.f_back
    values = (value for scope in scopes for value in scope.values())
    found = {id(value): value for value in values if issubclass(type(value), GENERATOR_TYPES)}
    return [found[key] for key in sorted(found)]


def alike(one: Any, other: Any) -> bool:
    """Whether two pieces have the same values, as far as their types can tell."""
    if isinstance(one, torch.Tensor):
        return torch.equal(one, other)
    if isinstance(one, np.ndarray):
        return np.array_equal(one, other)
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(alike(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(alike, one, other))
    return not isinstance(one, int | float | str) or bool(one == other)


def cut(piece: Any, size: int, begin: int, end: int) -> Any:
    """A copy of some of a piece's `size` samples; None unless each has a row in every part."""
    if isinstance(piece, torch.Tensor | np.ndarray):
        return copy.deepcopy(piece[begin:end]) if piece.shape[:1] == (size,) else None
    if type(piece) not in (dict, list, tuple):
        return None
    items = piece.values() if isinstance(piece, dict) else piece
    parts = [cut(item, size, begin, end) for item in items]
    if any(part is None for part in parts):
        # Such as file names, or images of different sizes.
        one_each = not isinstance(piece, dict) and len(piece) == size
        return copy.deepcopy(piece[begin:end]) if one_each else None
    return dict(zip(piece, parts, strict=True)) if isinstance(piece, dict) else type(piece)(parts)
