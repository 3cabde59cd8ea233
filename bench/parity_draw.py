"""The random arguments of parity.py: sizes, strides, dtypes and values, with a mistake now and then."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

T = TypeVar("T")
Shape = list[int]

# In the order of heddle::DType.
DTYPES = [torch.bool, torch.uint8, torch.int32, torch.int64, torch.bfloat16, torch.float32, torch.float64]
REALS = [torch.float32] * 4 + [torch.float64] * 2 + [torch.bfloat16] * 2
SIZES = [0] + [1] * 4 + [2, 3, 4, 5] * 3 + [7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 129]
LONG_SIZES = [257, 1025, 4099, 20011]  # which cross tiles and chunks
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, math.inf, -math.inf, math.nan]
EXTREME = SPECIAL + [1e-20, 1e-6, -1e-6, 30.0, -30.0, 100.0, -100.0, 1e4, 1e20, -1e20]


@dataclass
class Data:
    """A strided view of stored elements, which are f64 or i64 and exact in the dtype."""

    stored: np.ndarray
    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: int
    tracked: bool

    def dense(self, dtype: torch.dtype) -> torch.Tensor:
        view = torch.from_numpy(self.stored).as_strided(self.shape, self.strides, self.offset)
        return view.to(dtype, copy=True, memory_format=torch.contiguous_format).requires_grad_(self.tracked)


class Draw:
    """The choices of one case."""

    def __init__(self, seed: str, dtypes: Sequence[torch.dtype], special: Sequence[float], mixing: float):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.dtype = self.pick(*dtypes)
        self.real = self.dtype if self.dtype.is_floating_point else torch.float32
        self.special = special if self.chance(0.25) else []
        self.mixed = self.chance(mixing)
        self.broadcasts = True
        self.tensors: list[Data] = []

    def chance(self, p: float = 0.5) -> bool:
        return self.random.random() < p

    def slip(self) -> bool:
        return self.chance(0.02)

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def maybe(self, value: T) -> T | None:
        return value if self.chance() else None

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, max(low, high))

    def size(self, most: int = 200) -> int:
        return self.pick(*[size for size in SIZES if size <= most])

    def shape(self, least: int = 0, most: int = 4) -> Shape:
        # A tensor with no dimensions has its own rule of promotion in PyTorch, so it is never of another dtype.
        rank = self.between(max(least, self.mixed), most)
        long = rank > 0 and self.chance(0.03)
        while True:
            shape = [self.size() for _ in range(rank)]
            if long:
                shape[self.between(0, rank - 1)] = self.pick(*LONG_SIZES)
            if math.prod(filter(None, shape)) <= (25000 if long else 1500):
                return shape

    def narrower(self, shape: Shape) -> Shape:
        """A shape that broadcasts to this one."""
        if self.chance():
            return shape
        return [self.pick(size, size, 1) for size in shape[self.between(0, len(shape) - self.mixed) :]]

    def dim(self, shape: Shape) -> int:
        rank = max(len(shape), 1)
        return self.pick(rank, -rank - 1) if self.slip() else self.between(-rank, rank - 1)

    def dims(self, shape: Shape) -> Shape:
        dims = self.random.sample(range(len(shape)), self.between(0, len(shape)))
        return [dim - self.pick(0, len(shape)) for dim in dims] + [self.dim(shape)] * self.slip()

    def number(self) -> float:
        return self.pick(*self.special) if self.special else self.pick(0, 1, 2, 3, -1, -2, 300, 0.5, 2.0, -1.5, 0.1, True)

    def tensor(self, shape: Shape | None = None, low: float = -3, high: float = 3, tracked: bool = True) -> Data:
        """Of the case's dtype, unless it mixes them, and now and then of a wrong shape."""
        shape = self.shape() if shape is None else list(shape)
        if shape and self.tensors and self.slip():
            shape[self.between(0, len(shape) - 1)] += 1
        dtype = self.pick(*DTYPES) if self.mixed and self.tensors else self.dtype
        if not dtype.is_floating_point:
            return self.integers(shape, 0 if dtype in DTYPES[:2] else -9, {torch.bool: 2, torch.uint8: 256}.get(dtype, 10), dtype)
        self.tensors.append(self.reals(shape, dtype, low, high, tracked and self.chance(0.9)))
        stored = self.tensors[-1].stored
        if self.special:
            places = self.numbers.integers(0, stored.size, self.between(1, 1 + min(stored.size // 4, 12)))
            stored[places] = torch.from_numpy(self.numbers.choice(self.special, places.size)).to(dtype).double().numpy()
        return self.tensors[-1]

    def reals(self, shape: Shape, dtype: torch.dtype, low: float = -1, high: float = 1, tracked: bool = False) -> Data:
        strides, offset, count = self.layout(shape)
        stored = torch.from_numpy(self.numbers.uniform(low, high, count)).to(dtype).double().numpy()
        return Data(stored, dtype, shape, strides, offset, tracked)

    def integers(self, shape: Shape, low: int, high: int, dtype: torch.dtype = torch.int64) -> Data:
        strides, offset, count = self.layout(shape)
        self.tensors.append(Data(self.numbers.integers(low, max(high, low + 1), count), dtype, shape, strides, offset, False))
        return self.tensors[-1]

    def indices(self, shape: Shape, size: int) -> Data:
        return self.integers(shape, -self.slip(), size + self.slip(), self.pick(*[torch.int64] * 5, torch.int32))

    def mask(self, shape: Shape) -> Data:
        return self.integers(shape, 0, 2, torch.bool)

    def layout(self, shape: Shape) -> tuple[Shape, int, int]:
        """Dense, or any mixture of transposed, sliced and broadcast."""
        order = list(range(len(shape)))
        plain = self.chance(0.4)
        if not plain and self.chance():
            self.random.shuffle(order)
        strides, count = [0] * len(shape), 1
        for dim in reversed(order):
            step, spare = (1, 0) if plain else self.pick(*[(1, 0)] * 5, (2, 0), (1, 3), (int(not self.broadcasts), 0))
            strides[dim] = count * step
            count *= max(shape[dim] * step + spare, 1)
        offset = 0 if plain else self.pick(0, 1, 5)
        return strides, offset, offset + count
