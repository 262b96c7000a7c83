"""The compressors and their payloads for tensors, so that vectors never leave a GPU.

The draws and the bytes are those of the Numba forms, and a test holds the two equal.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from thinwire import randomness
from thinwire.arrays import Array
from thinwire.compressors import base, quantisers, rotated
from thinwire.compressors.base import Codec, Compressor, Payload, Shrunk
from thinwire.compressors.quantisers import (
    BFloat16,
    Dithering,
    Float16,
    Floats,
    Natural,
    Qsgd,
    Sign,
)
from thinwire.compressors.rotated import Rotated, draw_angles, stages_of
from thinwire.compressors.sparsifiers import RandK, RandWindow, Sparsifier, TopK, window_starts
from thinwire.compressors.wire import Codes, Numbers, block_count
from thinwire.errors import InputError
from thinwire.jit import kernel
from thinwire.randomness import Draws

Fields: TypeAlias = Mapping[str, Tensor]


def encode(compressor: Compressor, x: Tensor, draws: Draws) -> Fields:
    size = x.shape[2]
    match compressor:
        case Shrunk():
            return encode(compressor.inner, x, draws)
        case Floats():
            return {"values": x.to(getattr(torch, f"float{compressor.bits}"), copy=True)}
        case Float16():
            return {"values": x.half()}
        case BFloat16():
            return {"values": x.float().bfloat16().view(torch.uint16)}
        case TopK():
            indices = x.abs().topk(compressor.count(size), sorted=False).indices
            return {"values": x.gather(2, indices).float(), "indices": indices}
        case RandK() | RandWindow():
            indices = _places(compressor, size, draws, x).expand(len(x), -1, -1)
            return {"values": x.gather(2, indices).float(), "indices": indices}
        case Sign():
            return {
                "scale": x.abs().mean(2, True, dtype=torch.float64).float(),
                "codes": (x >= 0).byte(),
            }
        case Natural():
            pattern = x.float().view(torch.int32).long()
            exponent = ((pattern & 0x7FFFFFFF) + shifted(_noise(draws, x), 41)) >> 23
            return {"codes": (pattern < 0) * 256 + exponent.clamp(max=255)}
        case Dithering():
            return _dither(compressor, x, draws)
        case Rotated():
            return _rotate_and_round(compressor, x, draws)
    raise InputError(f"The compressor {compressor} works on NumPy arrays, so it needs the CPU.")


def decode(compressor: Compressor, fields: Fields, size: int, draws: Draws) -> Tensor:
    match compressor:
        case Shrunk():
            return decode(compressor.inner, fields, size, draws).double() / (
                1 + compressor.inner.variance(size)
            )
        case Floats() | Float16():
            return fields["values"]
        case BFloat16():
            return fields["values"].view(torch.bfloat16)
        case Sparsifier():
            values = fields["values"]
            places = fields.get("indices")
            if places is None:
                places = _places(compressor, size, draws, values)
            gain = size / values.shape[2] if compressor.unbiased else 1
            dense = values.new_zeros((*values.shape[:2], size), dtype=torch.float64)
            return dense.scatter_(2, places.long().expand_as(values), gain * values.double())
        case Sign():
            return (2 * fields["codes"].float() - 1) * fields["scale"]
        case Natural():
            return (fields["codes"].int() << 23).view(torch.float32)
        case Dithering():
            units = _stretched(fields["scales"] / compressor.levels, size)
            return (fields["codes"].float() - compressor.levels) * units
    assert isinstance(compressor, Rotated)
    levels = torch.from_numpy(compressor.levels).to(fields["codes"].device)
    parts = []
    for blocks, codes in _blocks(fields["codes"], rotated.BLOCK):
        restored = Rotation(draws, blocks, codes).back(levels[codes.long()])
        parts.append((restored * fields["scales"][..., blocks, None]).flatten(2))
    return torch.cat(parts, 2)


def _places(compressor: Sparsifier, size: int, draws: Draws, kind: Tensor) -> Tensor:
    count = compressor.count(size)
    if isinstance(compressor, RandK):
        return torch.from_numpy(draws.subsets(size, count).astype(np.int64)).to(kind.device)[None]
    starts = torch.from_numpy(window_starts(draws, size)).to(kind.device)
    return (starts[None, :, None] + torch.arange(count, device=kind.device)) % size


def _noise(draws: Draws, x: Tensor) -> Tensor:
    return bits(keys_of(draws, x)[:, None], torch.arange(x.shape[2], device=x.device))


def _blocks(x: Tensor, length: int) -> Iterator[tuple[slice, Tensor]]:
    """The whole blocks and then the last, each as `[lanes, clients, blocks, length]`."""
    whole = block_count(x.shape[2], length) - 1
    if whole:
        yield slice(0, whole), x[..., : whole * length].unflatten(2, (whole, length))
    yield slice(whole, whole + 1), x[:, :, None, whole * length :]


def _stretched(scales: Tensor, size: int) -> Tensor:
    """Each value's scale."""
    blocks = torch.arange(size, device=scales.device) // quantisers.BLOCK
    return scales[..., blocks.clamp(max=scales.shape[2] - 1)]


def _dither(compressor: Dithering, x: Tensor, draws: Draws) -> Fields:
    x, levels = x.double(), compressor.levels
    if isinstance(compressor, Qsgd):
        norms = torch.cat(
            [own.square().sum(3).sqrt() for _, own in _blocks(x, quantisers.BLOCK)], 2
        )
    else:
        norms = x.abs().amax(2, keepdim=True)
    scales = norms.float()
    scales = torch.where(scales < norms, scales.nextafter(scales.new_tensor(np.inf)), scales)
    ratios = (x * _stretched(levels / scales.double(), x.shape[2])).nan_to_num(0, 0, 0)
    uniform = shifted(_noise(draws, x), 11).double() * 2.0**-53
    return {"scales": scales, "codes": (ratios + levels + uniform).long().clamp(max=2 * levels)}


def _rotate_and_round(compressor: Rotated, x: Tensor, draws: Draws) -> Fields:
    def dot(first: Tensor, second: Tensor) -> Any:
        return (first.double() * second).sum(3)

    levels = torch.from_numpy(compressor.levels).to(x.device)
    scales, codes = [], []
    for blocks, own in _blocks(x, rotated.BLOCK):
        deviation = (dot(own, own) / own.shape[3]).sqrt()
        factor = torch.where(deviation > 0, 1 / deviation, 0)[..., None]
        turned = Rotation(draws, blocks, own).forward((own * factor).float())
        code = torch.bucketize(turned, (levels[:-1] + levels[1:]) / 2)
        overlap, rounded = dot(turned, levels[code]), levels[code]
        gain = overlap / dot(rounded, rounded) if compressor.shrunk else own.shape[3] / overlap
        scales.append(torch.where(deviation == 0, 0, deviation * gain).float())
        codes.append(code.flatten(2).byte())
    return {"scales": torch.cat(scales, 2), "codes": torch.cat(codes, 2)}


_GOLDEN, _FIRST, _SECOND = (int(own.astype(np.int64)) for own in randomness.MULTIPLIERS)
_HALF = float(np.float32(math.sqrt(0.5)))


def keys_of(draws: Draws, kind: Tensor) -> Tensor:
    return torch.from_numpy(draws.keys().view(np.int64)).to(kind.device)


def shifted(words: Tensor, places: int) -> Tensor:
    """To the right, as if they had no sign."""
    return (words >> places) & ((1 << 64 - places) - 1)


def bits(keys: Tensor, counters: Tensor) -> Tensor:
    z = keys + (counters + 1) * _GOLDEN
    z = (z ^ shifted(z, 30)) * _FIRST
    z = (z ^ shifted(z, 27)) * _SECOND
    return z ^ shifted(z, 31)


class Rotation:
    """That of these blocks of each client, for tensors `[lanes, clients, blocks, length]`."""

    def __init__(self, draws: Draws, blocks: slice, shaped: Tensor) -> None:
        length, device = shaped.shape[3], shaped.device
        keys, angles = _draw(draws.keys(), blocks.start, blocks.stop, length)
        counters = torch.arange(length // 4 + 1, device=device)
        words = bits(torch.from_numpy(keys.view(np.int64)).to(device)[..., None], counters)
        self._signs = words.view(torch.int16)[..., :length]
        self._angles = list(
            enumerate(torch.from_numpy(angles).to(device).movedim((2, 3), (0, 1))[..., None])
        )
        self._stages = stages_of(length)

    def forward(self, values: Tensor) -> Tensor:
        for turn, (cosine, sine) in self._angles:
            values = self._flip(_butterfly(values, cosine, sine), turn)
            for _ in range(self._stages):
                values = _butterfly(values, _HALF, _HALF)
        return values

    def back(self, values: Tensor) -> Tensor:
        for turn, (cosine, sine) in reversed(self._angles):
            for _ in range(self._stages):
                values = _butterfly_back(values, _HALF, _HALF)
            values = _butterfly_back(self._flip(values, turn), cosine, sine)
        return values

    def _flip(self, values: Tensor, turn: int) -> Tensor:
        return torch.where((self._signs & 1 << turn) != 0, -values, values)


def _butterfly(values: Tensor, cosine: Tensor | float, sine: Tensor | float) -> Tensor:
    half = values.shape[3] // 2
    a, b, odd = values[..., :half], values[..., half : 2 * half], values[..., 2 * half :]
    pairs = torch.stack([cosine * a + sine * b, sine * a - cosine * b], 4).flatten(3)
    return torch.cat([odd, pairs], 3) if odd.numel() else pairs


def _butterfly_back(values: Tensor, cosine: Tensor | float, sine: Tensor | float) -> Tensor:
    odd = values.shape[3] % 2
    a, b = values[..., odd::2], values[..., odd + 1 :: 2]
    return torch.cat([cosine * a + sine * b, sine * a - cosine * b, values[..., :odd]], 3)


@kernel
def _draw(clients: Array, first: int, last: int, length: int) -> tuple[Array, Array]:
    keys = np.empty((len(clients), last - first), np.uint64)
    angles = np.empty((*keys.shape, len(draw_angles(clients[0], length)), 2), np.float32)
    for m, block in np.ndindex(keys.shape):
        keys[m, block] = randomness.bits(clients[m], first + block)
        angles[m, block] = draw_angles(keys[m, block], length)
    return keys, angles


class TensorPayload(Payload):
    fields: Any

    @cached_property
    def _values(self) -> Tensor:
        compressor, size, draws = self.codec
        return decode(compressor, self.fields, size, draws)

    def add_to(self, buffer: Any, scale: Any = 1.0) -> None:
        factor = torch.as_tensor(scale, dtype=buffer.dtype, device=buffer.device)
        scaled = factor * self._values.to(buffer.dtype)
        buffer += scaled if scaled.shape == buffer.shape else scaled.sum(1, keepdim=True)

    def decode(self, kind: Any = None) -> Any:
        return self._values.to(torch.float64 if kind is None else kind.dtype, copy=True)

    def pack(self) -> Any:
        layout = self.codec.compressor.layout(self.codec.size)
        return torch.cat([_pack(field, self.fields[name]) for name, field in layout.items()], 2)


@base.encode_tensor.register(Tensor)
def _encode(vectors: Any, codec: Codec) -> Payload:
    fields: Any = encode(codec.compressor, vectors, codec.draws)
    return TensorPayload(codec, fields, len(vectors))


@base.unpack.register(Tensor)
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
