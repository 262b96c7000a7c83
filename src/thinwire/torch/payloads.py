"""Payloads whose fields are tensors."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thinwire.compressors import message
from thinwire.compressors.message import Codec, Payload
from thinwire.compressors.wire import Codes, Numbers
from thinwire.torch import compressors


class TensorPayload(Payload):
    fields: Any

    @cached_property
    def _values(self) -> Tensor:
        compressor, size, draws = self.codec
        return compressors.decode(compressor, self.fields, size, draws)

    def add_to(self, buffer: Any, scale: Any = 1.0) -> None:
        factor = torch.as_tensor(scale, dtype=buffer.dtype, device=buffer.device)
        scaled = factor * self._values.to(buffer.dtype)
        buffer += scaled if scaled.shape == buffer.shape else scaled.sum(1, keepdim=True)

    def decode(self, kind: Any = None) -> Any:
        return self._values.to(torch.float64 if kind is None else kind.dtype, copy=True)

    def pack(self) -> Any:
        layout = self.codec.compressor.layout(self.codec.size)
        return torch.cat([_pack(field, self.fields[name]) for name, field in layout.items()], 2)


@message.encode.register(Tensor)
def _encode(vectors: Any, codec: Codec) -> Payload:
    fields: Any = compressors.encode(codec.compressor, vectors, codec.draws)
    return TensorPayload(codec, fields, len(vectors))


@message.unpack.register(Tensor)
def _unpack(buffer: Any, codec: Codec) -> Payload:
    layout = codec.compressor.layout(codec.size)
    pieces = buffer.split([field.nbytes for field in layout.values()], 2)
    fields: Any = {name: _unpacked(layout[name], b) for name, b in zip(layout, pieces, strict=True)}
    return TensorPayload(codec, fields, len(buffer))


def _pack(field: Numbers | Codes, values: Tensor) -> Tensor:
    if isinstance(field, Numbers):
        return values.contiguous().view(torch.uint8)
    digits = _digits(values, field.bits)
    return _numbers(torch.nn.functional.pad(digits, (0, -digits.shape[2] % 8)), field.nbytes, 8)


def _unpacked(field: Numbers | Codes, buffer: Tensor) -> Tensor:
    if isinstance(field, Codes):
        return _numbers(_digits(buffer, 8)[..., : field.length * field.bits], *field)
    aligned = buffer.flatten().clone()
    return aligned.view(getattr(torch, np.dtype(field.dtype).name)).view(*buffer.shape[:2], -1)


def _digits(numbers: Tensor, bits: int) -> Tensor:
    """Lowest first."""
    places = torch.arange(bits, dtype=numbers.dtype, device=numbers.device)
    return (numbers[..., None] >> places & 1).flatten(2).byte()


def _numbers(digits: Tensor, count: int, bits: int) -> Tensor:
    kind = torch.uint8 if bits <= 8 else torch.int64
    places = torch.arange(bits, dtype=kind, device=digits.device)
    return (digits.unflatten(2, (count, bits)) << places).sum(3, dtype=kind)
