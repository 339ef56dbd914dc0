"""Convolution, pooling and resampling."""

from collections.abc import Callable
from typing import Any

import refluent as rf
from refluent._torch.rules.table import Size, rule, rules, size, sizes


def _layer(stem: str, axes: int) -> Callable[..., Any]:
    layer: Callable[..., Any] = getattr(rf.nn, f"{stem}{axes}d")
    return layer


@rule("convolution", "_convolution")
def _convolution(x: rf.Variable, weight: rf.Variable, bias: Any, *arguments: Any) -> Any:
    stride, padding, dilation, is_transposed, output_padding, groups, *_ = arguments
    if is_transposed:
        return _layer("conv_transpose", x.ndim - 2)(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return _layer("conv", x.ndim - 2)(x, weight, bias, stride, padding, dilation, groups)


def _add_layers(axes: int) -> None:
    def max_pool(x: rf.Variable, kernel: list[int], stride: Any = None, *rest: Any, **options: Any) -> Any:
        return _layer("max_pool", axes)(x, kernel, stride or None, *rest, **options)

    def avg_pool(x: rf.Variable, kernel: list[int], stride: Any = None, *rest: Any) -> Any:
        return _layer("avg_pool", axes)(x, kernel, stride or None, *rest)

    rules(
        {
            f"conv{axes}d": _layer("conv", axes),
            f"max_pool{axes}d": max_pool,
            f"max_pool{axes}d_with_indices": lambda *arguments: max_pool(*arguments, return_indices=True),
            f"avg_pool{axes}d": avg_pool,
            f"adaptive_avg_pool{axes}d _adaptive_avg_pool{axes}d": _layer("adaptive_avg_pool", axes),
            f"adaptive_max_pool{axes}d": lambda x, shape: _layer("adaptive_max_pool", axes)(x, shape, True),
        }
    )


for _axes in (1, 2, 3):
    _add_layers(_axes)


def _nearest(mode: str) -> Callable[..., rf.Variable]:
    return lambda x, shape, factors: rf.nn.interpolate(x, shape, factors, mode)


def _blending(mode: str, antialias: bool = False) -> Callable[..., rf.Variable]:
    return lambda x, shape, aligned, factors: rf.nn.interpolate(x, shape, factors, mode, aligned, antialias=antialias)


def _grid_sample(x: rf.Variable, grid: rf.Variable, mode: int, padding: int, aligned: bool) -> rf.Variable:
    modes: Any = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return rf.nn.grid_sample(x, grid, modes[0][mode], modes[1][padding], aligned)


def _affine_grid(matrices: rf.Variable, shape: list[Size], aligned: bool) -> rf.Variable:
    def coordinates(count: Size) -> rf.Variable:
        gaps = rf.astype(rf.asarray(count - 1 if aligned else count), matrices.dtype)
        return (2 * rf.arange(count, dtype=matrices.dtype) - (count - 1)) / rf.maximum(gaps, 1)

    grids = rf.meshgrid(*map(coordinates, shape[2:]), indexing="ij")
    points = rf.stack([*grids[::-1], rf.ones_like(grids[0])], -1)
    moved = rf.reshape(points, (-1, len(grids) + 1)) @ matrices.mT
    return rf.reshape(moved, [size(matrices, 0), *sizes(grids[0]), len(grids)])


rules(
    {
        "upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec": _nearest("nearest"),
        " ".join(f"_upsample_nearest_exact{axes}d.vec" for axes in (1, 2, 3)): _nearest("nearest-exact"),
        "upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec": _blending("linear"),
        "upsample_bicubic2d.vec": _blending("bicubic"),
        "_upsample_bilinear2d_aa.vec": _blending("linear", antialias=True),
        "_upsample_bicubic2d_aa.vec": _blending("bicubic", antialias=True),
        "_upsample_bilinear2d_aa.default": lambda x, shape, aligned, *factors: (
            NotImplemented if any(factors) else _blending("linear", antialias=True)(x, shape, aligned, None)
        ),
        "grid_sampler grid_sampler_2d grid_sampler_3d": _grid_sample,
        "affine_grid_generator": _affine_grid,
        "pixel_shuffle": rf.nn.pixel_shuffle,
        "pixel_unshuffle": rf.nn.pixel_unshuffle,
    }
)
