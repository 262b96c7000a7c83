"""The compressors' primitives for tensors, so that vectors never leave a GPU.

The draws and the bytes are those of the Numba forms, and a test holds the two equal.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from thinwire.compressors import quantisers, rotated
from thinwire.compressors.base import Compressor, Shrunk
from thinwire.compressors.blocks import block_count
from thinwire.compressors.floats import BFloat16, Float16, Floats
from thinwire.compressors.quantisers import Dithering, Natural, Qsgd, Sign
from thinwire.compressors.rotated import Rotated
from thinwire.compressors.sparsifiers import RandK, RandWindow, Sparsifier, TopK, window_starts
from thinwire.errors import InputError
from thinwire.randomness import Draws
from thinwire.torch.rotation import Rotation, bits, keys_of, shifted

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
            places = (
                fields["indices"]
                if "indices" in fields
                else _places(compressor, size, draws, values)
            )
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
    parts = [
        (
            Rotation(draws, blocks, codes).back(levels[codes.long()])
            * fields["scales"][..., blocks, None]
        ).flatten(2)
        for blocks, codes in _blocks(fields["codes"], rotated.BLOCK)
    ]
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
