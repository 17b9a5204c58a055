"""The forward pass and all three gradients, as one operation with the roles exchanged.

    out[g, n, f, u, v] = sum over c, r, s of
        image[g, n, c, down.position(u, r), across.position(v, s)] * weights[g, f, c, r, s]

| direction | image  | weights | n       | f       | c       | outputs    | taps        |
| --------- | ------ | ------- | ------- | ------- | ------- | ---------- | ----------- |
| y         | x      | w       | batch   | filter  | channel | y's pixels | w's         |
| x         | grad_y | w       | batch   | channel | filter  | x's pixels | w's, turned |
| w         | x      | grad_y  | channel | filter  | batch   | w's taps   | y's pixels  |
| bias      | ones   | grad_y  | 1       | filter  | batch   | 1          | y's pixels  |
| matmul    | a      | b       | a's row | column  | term    | a's rows   | 1           |

So a method is written once, for a `Correlation` (called `job` throughout), and has every direction.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.dtypes import accumulator, index_type
from dualk.arrays.layout import ArrayLayout, Shape, dense_strides
from dualk.dispatch.plans import Argument, Null, Operand, Plan, Scalar, Scratch
from dualk.ops.convolution import conv2d, conv2d_backward
from dualk.ops.convolution.layer import Layer

_OVERRUN = 16
_SMALL_TABLES = 4 << 20


class Tensor(NamedTuple):
    """An operand of a correlation: where it lies, and its strides along the five axes."""

    pointer: Operand | Scratch | np.generic
    """A NumPy scalar stands for an operand whose elements all have that value."""
    strides: Shape
    """They count elements."""
    misalignment: int = 0
    """The elements by which the first one lies past a multiple of VECTOR_BYTES."""
    stack_strides: Shape = ()
    """Along the correlation's `stack`."""

    @property
    def group_strides(self) -> Shape:
        """Along the axes of the correlation's `group_shape`."""
        return *self.stack_strides, self.strides[0]

    @property
    def all_strides(self) -> Shape:
        """Along those axes, and the other four."""
        return *self.stack_strides, *self.strides

    def argument(self, plan: Plan) -> Argument:
        """The pointer that a kernel gets for it."""
        if isinstance(self.pointer, np.generic):
            return plan.table(np.array([self.pointer]))
        return self.pointer

    def moved(self, elements: int) -> Tensor:
        """The same tensor, starting `elements` further on."""
        if isinstance(self.pointer, np.generic):
            return self
        offset = self.pointer.offset + int(elements) * self.pointer.dtype.itemsize
        pointer = self.pointer._replace(offset=offset)
        return self._replace(pointer=pointer, misalignment=self.misalignment + elements)

    def exchanged(self) -> Tensor:
        """The same tensor with its second and third axes exchanged."""
        group, outer, inner, *plane = self.strides
        return self._replace(strides=(group, inner, outer, *plane))


class Window(NamedTuple):
    """The geometry of one axis: how the weights slide along the image."""

    size: int
    """The length of the image. Positions outside it hold zeros."""
    taps: int
    outputs: int
    stride: int
    dilation: int
    start: int
    """The position of the first tap for the first output: minus the padding."""
    spread: int = 1
    """Pixel i lies at position i * spread, with zeros between: a stride, seen backward."""

    def position(self, output: Any, tap: Any) -> Any:
        """The position in the image that a tap meets for an output."""
        return self.start + output * self.stride + tap * self.dilation

    def exchanged(self) -> Window:
        """The window with the same positions, and with taps and outputs exchanged."""
        return Window(self.size, self.outputs, self.taps, self.dilation, self.stride, self.start)

    def reach(self, overrun: int) -> int:
        """A bound on positions, for kernels that count past the last output and the last tap."""
        travel = (self.outputs + overrun) * self.stride + (self.taps + overrun) * abs(self.dilation)
        return abs(self.start) + travel + self.size


class Epilogue(NamedTuple):
    """What is done to a finished sum: `out = activation(alpha * sum + beta * out + bias)`.

    `out` is not read where beta is 0.
    """

    bias: Operand | None = None
    bias_stride: int = 0
    activation: str | None = None
    alpha: Operand | Scalar | float = 1.0
    beta: Operand | Scalar | float = 0.0

    @classmethod
    def scaling(cls, dtype: np.dtype, alpha_on_device: bool, beta_on_device: bool) -> Epilogue:
        """The one that applies a call's arguments `alpha` and `beta`."""
        alpha, beta = (
            Operand(name, dtype) if on_device else Scalar(name, accumulator(dtype))
            for name, on_device in (("alpha", alpha_on_device), ("beta", beta_on_device))
        )
        return cls(alpha=alpha, beta=beta)

    def arguments(self, plan: Plan, dtype: np.dtype) -> tuple[Argument, ...]:
        """The kernel's arguments `bias, alpha_at, beta_at, alpha, beta`.

        A factor is its value, times what it points at if it is on the device. So one kernel takes
        both kinds, with or without a bias.
        """
        real = accumulator(dtype).type
        factors = self.alpha, self.beta
        pointers = [factor if isinstance(factor, Operand) else Null(dtype) for factor in factors]
        values = [1.0 if isinstance(factor, Operand) else factor for factor in factors]
        scalars = [value if isinstance(value, Scalar) else real(value) for value in values]
        return self.bias or plan.table(np.zeros(1, dtype)), *pointers, *scalars


class Correlation(NamedTuple):
    """One direction of a convolution, in the terms of the formula above."""

    direction: str
    """It gives "y"; the gradient of "x", "w" or "bias"; a product of "spectra"; or a "matmul"."""
    groups: int
    batch: int
    filters: int
    channels: int
    down: Window
    across: Window
    image: Tensor
    weights: Tensor
    out: Tensor
    epilogue: Epilogue
    precision: str
    max_allocation: int
    """The most bytes that the plan's scratch space, or one table, can have on the device."""
    scratch_taken: int = 0
    """The bytes of that scratch space which hold something else."""
    stack: Shape = ()
    """Where the groups lie along several axes, the lengths of all but the last."""

    @property
    def dtype(self) -> np.dtype:
        return self.weights.pointer.dtype

    @property
    def group_shape(self) -> Shape:
        """The axes that the groups lie along, which number them in C order."""
        return *self.stack, self.groups // math.prod(self.stack)

    def group_offsets(self, tensor: Tensor) -> np.ndarray:
        """Where each group of one of its tensors starts."""
        places = np.indices(self.group_shape, sparse=True)
        return np.ravel(sum(map(np.multiply, places, tensor.group_strides)))

    def in_scratch(self, space: Scratch, strides: Shape) -> Tensor:
        """A tensor with these five strides, whose groups follow one another evenly."""
        *groups_apart, _ = dense_strides(self.group_shape)
        return Tensor(space, strides, 0, tuple(strides[0] * count for count in groups_apart))

    @property
    def image_shape(self) -> Shape:
        return self.groups, self.batch, self.channels, self.down.size, self.across.size

    @property
    def weights_shape(self) -> Shape:
        return self.groups, self.filters, self.channels, self.down.taps, self.across.taps

    @property
    def out_shape(self) -> Shape:
        return self.groups, self.batch, self.filters, self.down.outputs, self.across.outputs

    @property
    def bias_strides(self) -> Shape:
        """Those that the bias has along the axes of `out.all_strides`."""
        step = self.epilogue.bias_stride
        return *(self.filters * step * n for n in dense_strides(self.group_shape)), 0, step, 0, 0

    @property
    def image_channels(self) -> int:
        """The layer's channels, or its filters, in one group of the image."""
        return self.batch if self.direction == "w" else self.channels

    @property
    def layer_windows(self) -> tuple[Window, Window]:
        """Down and across, with the taps of the layer's filters."""
        down, across = self.down, self.across
        return (down.exchanged(), across.exchanged()) if self.direction == "w" else (down, across)

    @property
    def has_neighbouring_channels(self) -> bool:
        """Whether there are several of those, and they lie next to each other."""
        return self.image_channels > 1 and self.image.strides[1 + (self.direction != "w")] == 1

    @property
    def is_empty(self) -> bool:
        """Whether every sum is of nothing."""
        return 0 in self.image_shape or 0 in self.weights_shape

    @property
    def operand_bytes(self) -> int:
        """The size of its arrays. The ones that give the bias's gradient are not an array."""
        shapes = [self.weights_shape, self.out_shape]
        shapes += [self.image_shape] * (self.direction != "bias")
        return sum(map(math.prod, shapes)) * self.dtype.itemsize

    @property
    def scratch_allowance(self) -> int:
        """The bytes of scratch space that a method may take."""
        return min(2 * self.operand_bytes, self.max_allocation - self.scratch_taken)

    @property
    def table_allowance(self) -> int:
        """The bytes that a method's tables may take."""
        return min(max(2 * self.operand_bytes, _SMALL_TABLES), self.max_allocation)

    @property
    def needs_short_chains(self) -> bool:
        """Whether the rounding of a long float32 sum would show in the result."""
        return self.dtype == np.float32 and self.precision == "full"

    @property
    def index_type(self) -> np.dtype:
        """An integer type for every position and offset, up to a few steps past the ends."""

        def extent(tensor: Tensor, shape: Shape) -> int:
            axes = zip((*self.group_shape, *shape[1:]), tensor.all_strides, strict=True)
            return sum(length * max(abs(step), 1) for length, step in axes)

        reach = (*self.image_shape[:3], self.down.reach(_OVERRUN), self.across.reach(_OVERRUN))
        shapes = reach, self.weights_shape, self.out_shape
        bias = self.groups * self.filters * abs(self.epilogue.bias_stride)
        return index_type(max(*map(extent, (self.image, self.weights, self.out), shapes), bias))

    def with_forward_taps(self) -> Correlation:
        """The same, with an input gradient's taps taken from the last, so that pixels ascend."""
        if self.down.dilation > 0:
            return self
        *outer, row, column = self.weights.strides
        last = self.weights.moved((self.down.taps - 1) * row + (self.across.taps - 1) * column)
        down, across = (
            each._replace(start=each.position(0, each.taps - 1), dilation=-each.dilation)
            for each in (self.down, self.across)
        )
        weights = last._replace(strides=(*outer, -row, -column))
        return self._replace(down=down, across=across, weights=weights)

    def arguments(self, plan: Plan) -> tuple[Argument, ...]:
        """The first arguments of every kernel: `image, weights, out`, and the epilogue's."""
        pointers = (tensor.argument(plan) for tensor in (self.image, self.weights, self.out))
        return *pointers, *self.epilogue.arguments(plan, self.dtype)


def forward(problem: conv2d.Problem, max_allocation: int) -> Correlation:
    """The correlation of the forward pass. A transposed layer's is that of an input gradient."""
    layer, bias = problem.layer, problem.bias
    epilogue = Epilogue(activation=problem.activation)
    if bias is not None:
        epilogue = Epilogue(Operand("bias", bias.dtype), bias.strides[0], problem.activation)
    direction, filters, channels = "y", layer.filters, layer.channels
    (down, across), weights = _windows(layer), _filters("w", problem.w, layer.filters)
    if layer.is_transposed:
        direction, filters, channels = "x", channels, filters
        down, across, weights = _turned(down), _turned(across), weights.exchanged()
    return Correlation(
        direction,
        layer.groups,
        layer.batch,
        filters,
        channels,
        down,
        across,
        _images("x", problem.x, channels),
        weights,
        _images("out", problem.out, filters),
        epilogue,
        problem.precision,
        max_allocation,
    )


def gradients(
    problem: conv2d_backward.Problem,
    grad_y: Operand | Scratch,
    view: ArrayLayout,
    max_allocation: int,
) -> list[Correlation]:
    """The correlation of each wanted gradient, from an upstream gradient with the layout `view`."""
    layer, dtype = problem.layer, problem.grad_y.dtype
    upstream = _images("grad_y", view, layer.filters)._replace(pointer=grad_y)
    epilogue = Epilogue.scaling(dtype, problem.alpha_on_device, problem.beta_on_device)
    make = partial(
        Correlation, epilogue=epilogue, precision=problem.precision, max_allocation=max_allocation
    )
    down, across = _windows(layer)
    found = []
    if problem.grad_x and problem.w:
        sizes = layer.groups, layer.batch, layer.channels, layer.filters
        weights = _filters("w", problem.w, layer.filters).exchanged()
        tensors = upstream, weights, _images("grad_x", problem.grad_x, layer.channels)
        found.append(make("x", *sizes, _turned(down), _turned(across), *tensors))
    if problem.grad_w and problem.x:
        sizes = layer.groups, layer.channels, layer.filters, layer.batch
        image = _images("x", problem.x, layer.channels).exchanged()
        out = _filters("grad_w", problem.grad_w, layer.filters).exchanged()
        windows = down.exchanged(), across.exchanged()
        tensors = image, upstream.exchanged(), out
        found.append(make("w", *sizes, *windows, *tensors))
    if problem.grad_bias:
        sizes = layer.groups, 1, layer.filters, layer.batch
        down, across = (Window(length, length, 1, 1, 1, 0) for length in layer.output)
        (step,) = problem.grad_bias.strides
        out = Tensor(Operand("grad_bias", dtype), (layer.filters * step, 0, step, 0, 0))
        tensors = Tensor(dtype.type(1), (0,) * 5), upstream.exchanged(), out
        found.append(make("bias", *sizes, down, across, *tensors))
    return found


def _windows(layer: Layer) -> tuple[Window, Window]:
    """The forward pass's windows, down and across."""
    starts = (-cells for cells in layer.padding)
    fields = layer.image, layer.taps, layer.output, layer.stride, layer.dilation, starts
    down, across = map(Window, *fields)
    return down, across


def _turned(window: Window) -> Window:
    """The window of the input gradient, in which the taps run backward over the upstream pixels."""
    size, taps, outputs, stride, dilation, start, _ = window
    return Window(outputs, taps, size, 1, -dilation, -start, spread=stride)


def _images(name: str, view: ArrayLayout, group_channels: int) -> Tensor:
    """An (N, C, H, W) operand, with its channels divided into groups."""
    strides = group_channels * view.strides[1], *view.strides
    return Tensor(Operand(name, view.dtype), strides, view.misalignment)


def _filters(name: str, view: ArrayLayout, group_filters: int) -> Tensor:
    """A (K, C, R, S) operand, with its filters divided into groups."""
    strides = group_filters * view.strides[0], *view.strides
    return Tensor(Operand(name, view.dtype), strides, view.misalignment)
