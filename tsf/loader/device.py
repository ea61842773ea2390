"""The last stage: arrays become torch tensors, pinned or on a device if that was asked for."""

from collections.abc import Callable, Mapping, MutableMapping
from copy import copy
from typing import Any

import numpy as np
import torch

from tsf.loader.decoders import Columns


def to_torch(columns: Columns) -> Columns:
    return {
        key: [_tensor(item) for item in values] if isinstance(values, list) else _tensor(values)
        for key, values in columns.items()
    }


def _tensor(value: Any) -> Any:
    """What torch has no dtype for, such as dates, stays as it is."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biufc":
        return value
    if not value.flags.carray or isinstance(value, np.generic):
        value = np.array(value, order="C")
    return torch.from_numpy(value)


def check_device(device: Any) -> None:
    try:
        kind = torch.device(device).type
    except RuntimeError as error:
        raise ValueError(f"There is no device {device!r}: {error}") from None
    if kind == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device is {device!r}, but torch finds no CUDA device here.")


class Mover:
    """Copies to a GPU go from pinned memory on a side stream, so that they overlap compute."""

    def __init__(self, device: Any, pin_memory: bool) -> None:
        self._device = None if device is None else torch.device(device)
        self._stream: Any = None
        if self._device is not None and self._device.type == "cuda":
            # Each thread has a current device of its own, so "cuda" is settled here.
            self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
            self._device = self._stream.device
        self._pins = self._stream is not None or (pin_memory and torch.cuda.is_available())
        self._cuda_index = torch.cuda.current_device() if self._pins else None

    def send(self, batch: Any) -> tuple[Any, Any]:
        """Starts the copies, on any thread. Returns the batch, and an event for `receive`."""
        if self._stream is None:
            with torch.cuda.device(self._cuda_index if self._pins else -1):
                return _mapped(self._move, batch), None
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            return _mapped(self._move, batch), self._stream.record_event()

    def receive(self, batch: Any, copied: Any) -> None:
        """On the caller's thread: its stream waits for the copies, and now owns their memory."""
        if copied is not None:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(copied)
            _mapped(lambda tensor: tensor.record_stream(stream), batch)

    def _move(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._pins and tensor.device.type == "cpu":
            tensor = tensor.pin_memory()
        if self._device is None:
            return tensor
        return tensor.to(self._device, non_blocking=self._stream is not None)


def _mapped(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """`value` with `change` applied to each tensor in it, whatever a `collate_fn` built."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, Mapping):
        mapping = copy(value) if isinstance(value, MutableMapping) else {}
        mapping.update({key: _mapped(change, item) for key, item in value.items()})
        return mapping
    if isinstance(value, list | tuple):
        items = [_mapped(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value
