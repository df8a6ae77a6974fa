"""Nested PyTorch state as JSON, since nothing that another process sent is ever unpickled."""

import collections
from typing import Any

import numpy as np
import torch

from shoal._errors import UsageError

_SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set, "Size": torch.Size}
_MAPPINGS: dict[str, Any] = {
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "Counter": collections.Counter,
}


def encode(value: object, tensors: list[torch.Tensor] | None = None) -> Any:
    """With `tensors`, they are collected there, and a value with no JSON form is an error.

    Without, tensors are written out, and such a value (a function, say) is left to the reader,
    who has its own.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [encode(item, tensors) for item in value]
    if isinstance(value, tuple | set):
        kind = type(value).__name__ if type(value).__name__ in _SEQUENCES else "tuple"
        return {kind: [encode(item, tensors) for item in value]}
    if isinstance(value, dict):
        kind = type(value).__name__ if type(value).__name__ in _MAPPINGS else "dict"
        return {kind: [[encode(k, tensors), encode(v, tensors)] for k, v in value.items()]}
    if isinstance(value, collections.deque):
        return {"deque": [encode(list(value), tensors), value.maxlen]}
    if isinstance(value, torch.dtype):
        return {"dtype": str(value).removeprefix("torch.")}
    if isinstance(value, torch.Tensor):
        if tensors is None:
            return {"values": [value.tolist(), encode(value.dtype)]}
        tensors.append(value)
        return {"tensor": [len(tensors) - 1, value.device.type != "cpu"]}
    if tensors is not None:
        raise UsageError(
            f"the optimizer's state holds a {type(value).__name__}, which cannot be sent to "
            "another worker; keep only tensors, numbers, strings and containers of them there"
        )
    return {"own": None}


def decode(
    data: Any,
    own: Any = None,
    tensors: list[torch.Tensor] | None = None,
    device: torch.device | None = None,
) -> Any:
    """`own` is the reader's value in the same place. Tensors from a device go to `device`."""

    def inner(item: Any, own_item: Any = None) -> Any:
        return decode(item, own_item, tensors, device)

    def items_of(items: list[Any]) -> list[Any]:
        alike = isinstance(own, list | tuple) and len(own) == len(items)
        return [inner(item, own[i] if alike else None) for i, item in enumerate(items)]

    if isinstance(data, list):
        return items_of(data)
    if not isinstance(data, dict):
        return data
    ((kind, body),) = data.items()
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](items_of(body))
    if kind in _MAPPINGS:
        known = own if isinstance(own, dict) else {}
        keys = [inner(key) for key, _ in body]
        return _MAPPINGS[kind](
            {key: inner(item, known.get(key)) for key, (_, item) in zip(keys, body, strict=True)}
        )
    if kind == "deque":
        return collections.deque(inner(body[0]), body[1])
    if kind == "dtype":
        return getattr(torch, body)
    if kind == "values":
        place = own.device if isinstance(own, torch.Tensor) else None
        return torch.tensor(body[0], dtype=inner(body[1]), device=place)
    if kind == "tensor" and tensors is not None:
        tensor = tensors[body[0]]
        return tensor.to(device) if body[1] and device is not None else tensor
    return own
