"""Seeded random ONNX models, with what ONNX Runtime gives for several feeds of different sizes.

A model grows a node at a time, and keeps a node only if ONNX Runtime runs it on every feed. Data starts as
small whole numbers. A value that has been rounded goes only through continuous operators, so no comparison
can turn a last-place difference into a large one.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import TensorProto, helper
from onnx_models import declare, ints, make_model

MAX_ELEMENTS = 2000
# Whole numbers up to here are exact in float16.
MAX_EXACT = 1024
MAX_ROUNDED = 32
FEED_SETS = 3
# ONNX does not say what these make of NaN or infinities, and ONNX Runtime's answer depends on the position.
FINITE_ONLY = {
    *("ArgMax", "ArgMin", "TopK", "MaxPool", "ReduceMax", "ReduceMin", "ReduceLogSumExp", "Cast", "Clip"),
    *("Softmax", "LogSoftmax", "LayerNormalization", "Gelu", "Softplus", "HardSigmoid", "Resize", "Sign"),
}


class UnusableError(Exception):
    """The proposed node is invalid for some feed, or its result is unfit for comparing."""


@dataclass
class Value:
    name: str
    arrays: list
    exact: bool = True
    # The largest magnitude on the way here, to which rounding errors are in proportion.
    scale: float = 1.0

    @property
    def shape(self):
        """Of the lowest rank, so that an axis is valid for every feed."""
        return min((array.shape for array in self.arrays), key=len)

    @property
    def rank(self):
        return len(self.shape)

    @property
    def dtype(self):
        return self.arrays[0].dtype


def _session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _body(nodes, inputs, outputs):
    return helper.make_graph(nodes, "body", inputs, [helper.make_empty_tensor_value_info(n) for n in outputs])


class RandomModel:
    def __init__(self, seed, specials=False):
        self.rng, self.specials = np.random.default_rng(seed), specials
        self.nodes, self.inputs, self.constants, self.names = [], [], {}, 0
        self.sizes = [{dim: self.pick([1, 2, 3, 5, 9]) for dim in "ab"} for _ in range(FEED_SETS)]
        self.feeds = [{} for _ in range(FEED_SETS)]
        self.dims = [self.pick(["a", "b", 1, 2, 3, 4, 8]) for _ in range(self.rng.integers(1, 5))]
        self.values = [self.fed(self.dims)]
        length = self.rng.integers(3, 14)
        while len(self.values) < length:
            x = self.values[-1] if self.chance(0.7) else self.pick(self.values)
            with suppress(UnusableError):
                self.values.append(self.pick(self.moves(x))(x))
        self.outputs = [x for x in self.values[1:-1] if self.chance(0.25)] + self.values[-1:]
        self.model = make_model(self.nodes, self.inputs, [x.name for x in self.outputs], self.constants, 21)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def axis(self, x):
        return int(self.rng.integers(-x.rank, x.rank))

    def numbers(self, shape, dtype=np.float32):
        return self.rng.integers(-3, 4, shape).astype(dtype)

    def fed(self, dims):
        name, arrays = self.name(), [self.numbers([sizes.get(d, d) for d in dims]) for sizes in self.sizes]
        for feeds, array in zip(self.feeds, arrays, strict=True):
            if self.specials:
                array.flat[self.rng.integers(array.size, size=2)] = self.rng.choice(
                    [np.nan, np.inf, -np.inf], 2
                )
            feeds[name] = array
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, dims))
        return Value(name, arrays)

    def add(self, op_type, *operands, rounds=False, captures=(), outputs=1, **attributes):
        """Adds a node, whose operands are values, constant arrays or None. Gives its last output."""
        values = [x for x in (*operands, *captures) if isinstance(x, Value)]
        names = [x.name if isinstance(x, Value) else "" if x is None else self.name() for x in operands]
        constants = {n: x for n, x in zip(names, operands, strict=True) if n and not isinstance(x, Value)}
        if op_type in FINITE_ONLY and not all(np.isfinite(a).all() for x in values for a in x.arrays):
            raise UnusableError
        node = helper.make_node(op_type, names, [self.name() for _ in range(outputs)], **attributes)
        declared = {
            x.name: helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for x in values
        }
        try:
            session = _session(make_model([node], declared.values(), node.output, constants, 21))
            arrays = [session.run(None, {x.name: x.arrays[i] for x in values})[-1] for i in range(FEED_SETS)]
        except Exception as error:
            raise UnusableError from error
        exact = op_type in ("Shape", "Size") or (not rounds and all(x.exact for x in values))
        largest = max(np.abs(a[np.isfinite(a)].astype(float)).max(initial=0) for a in arrays)
        if not all(0 < a.size <= MAX_ELEMENTS and a.ndim < 6 for a in arrays):
            raise UnusableError
        if largest > (MAX_EXACT if exact else MAX_ROUNDED):
            raise UnusableError
        self.nodes.append(node)
        self.constants |= constants
        scale = 1.0 if exact else max(largest, *(x.scale for x in values))
        return Value(node.output[-1], arrays, exact, scale)

    def moves(self, x):
        moves = [self.unsqueeze, self.squeeze, self.expand, self.branch]
        if x.rank:
            moves += [self.transpose, self.reshape, self.slice, self.concat, self.gather, self.tile]
        if x.exact:
            moves += [self.cast]
        if x.dtype == np.bool_:
            return [*moves, self.select, self.select]
        moves += [self.arithmetic] * 3 + [self.loop]
        if x.rank:
            moves += [self.reduce, self.pad, self.cumulative]
        if x.exact:
            moves += [self.compare] + [self.search] * bool(x.rank)
        if x.dtype != np.float32:
            return moves
        moves += [self.activation] * 2
        if x.rank:
            moves += [self.product, self.product, self.normalize]
        return moves + [self.window, self.window, self.attention] * (x.rank in (3, 4))

    def other(self, x):
        """Something that may broadcast against x."""
        if self.chance(0.4):
            return self.pick([y for y in self.values if y.dtype == x.dtype] or [x])
        if self.chance(0.2) and x.dtype == np.float32:
            return self.fed(self.dims[self.rng.integers(len(self.dims)) :])
        shape = [n if self.chance(0.5) else 1 for n in x.shape[self.rng.integers(x.rank + 1) :]]
        return self.numbers(shape, x.dtype)

    def arithmetic(self, x):
        if self.chance(0.2):
            return self.add(self.pick(["Neg", "Abs", "Sign"] if x.exact else ["Neg", "Abs"]), x)
        if self.chance(0.15):
            return self.add("Div", x, np.array(self.pick([2, -3]), x.dtype), rounds=x.dtype.kind == "f")
        if self.chance(0.1):
            return self.add("Clip", x, np.array(-1, x.dtype), np.array(2, x.dtype))
        return self.add(self.pick(["Add", "Sub", "Mul", "Max", "Min"]), x, self.other(x))

    def activation(self, x):
        names = [
            "Relu",
            "Tanh",
            "Sigmoid",
            "Erf",
            "Exp",
            "Gelu",
            "LeakyRelu",
            "Elu",
            "Softplus",
            "HardSigmoid",
            "Atan",
        ]
        name = self.pick(names)
        return self.add(name, x, rounds=name != "Relu")

    def compare(self, x):
        if x.dtype == np.float32 and self.chance(0.3):
            return self.add(self.pick(["IsNaN", "IsInf"]), x)
        if isinstance(y := self.other(x), Value) and not y.exact:
            raise UnusableError
        return self.add(self.pick(["Less", "Equal", "GreaterOrEqual"]), x, y)

    def select(self, x):
        chosen = self.pick([y for y in self.values if y.dtype == np.float32])
        return self.add("Where", x, chosen, self.other(chosen))

    def cast(self, x):
        return self.add(
            "Cast",
            x,
            to=self.pick([TensorProto.FLOAT, TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL]),
        )

    def reduce(self, x):
        name = self.pick(["Sum", "Max", "Min", "L1", *["Mean", "L2", "LogSumExp"] * (x.dtype == np.float32)])
        axes = sorted({self.axis(x) % x.rank for _ in range(2)})
        rounds = name in ("Mean", "L2", "LogSumExp")
        return self.add(f"Reduce{name}", x, ints(*axes), keepdims=int(self.chance(0.5)), rounds=rounds)

    def cumulative(self, x):
        return self.add(
            "CumSum",
            x,
            np.array(self.axis(x)),
            exclusive=int(self.chance(0.3)),
            reverse=int(self.chance(0.3)),
        )

    def search(self, x):
        if self.chance(0.3):
            return self.add("NonZero", x)
        if self.chance(0.3):
            return self.add("TopK", x, ints(self.pick([1, 2])), axis=self.axis(x), outputs=2)
        name = self.pick(["ArgMax", "ArgMin"])
        return self.add(
            name,
            x,
            axis=self.axis(x),
            keepdims=int(self.chance(0.5)),
            select_last_index=int(self.chance(0.3)),
        )

    def product(self, x):
        if x.rank >= 2 and self.chance(0.3):
            return self.add("MatMul", x, self.swapped(x))
        return self.add("MatMul", x, self.numbers([x.shape[-1], self.pick([1, 4, 7])]))

    def normalize(self, x):
        if self.chance(0.6):
            return self.add(self.pick(["Softmax", "LogSoftmax"]), x, axis=self.axis(x), rounds=True)
        # A large epsilon keeps a nearly flat row from magnifying its rounding errors.
        return self.add("LayerNormalization", x, *self.numbers([2, x.shape[-1]]), epsilon=0.5, rounds=True)

    def window(self, x):
        spatial = x.rank - 2
        size, pad = self.pick([(1, 0), (2, 0), (2, 1), (3, 1)])
        options = {
            "kernel_shape": [size] * spatial,
            "pads": [pad] * 2 * spatial,
            "strides": [self.pick([1, 2])] * spatial,
        }
        if any(n + 2 * pad < size for array in x.arrays for n in array.shape[2:]):
            raise UnusableError
        name = self.pick(["Conv", "Conv", "MaxPool", "AveragePool"])
        if name != "Conv":
            return self.add(name, x, rounds=name == "AveragePool", **options)
        weight = self.numbers([self.pick([1, 3]), x.shape[1], *[size] * spatial])
        return self.add(name, x, weight, self.numbers(len(weight)), **options)

    def attention(self, x):
        scores = self.add("Mul", self.add("MatMul", x, self.swapped(x)), np.float32(0.125), rounds=True)
        if self.chance(0.7):
            ones = self.add("Expand", np.True_, self.add("Shape", scores, start=-2))
            scores = self.add("Where", self.add("Trilu", ones, upper=0), scores, np.float32(-30))
        return self.add("MatMul", self.add("Softmax", scores, rounds=True), x)

    def swapped(self, x):
        return self.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])

    def transpose(self, x):
        return self.add("Transpose", x, perm=self.rng.permutation(x.rank).tolist())

    def reshape(self, x):
        if self.chance(0.3):
            return self.add("Flatten", x, axis=self.axis(x))
        if self.chance(0.4):
            return self.add("Reshape", x, ints(*self.pick([[0, -1], [-1], [-1, x.shape[-1]], [-1, 2]])))
        kept = self.add("Shape", x, start=self.axis(x))
        return self.add("Reshape", x, self.add("Concat", ints(-1), kept, axis=0))

    def unsqueeze(self, x):
        return self.add("Unsqueeze", x, ints(self.rng.integers(-x.rank - 1, x.rank + 1)))

    def squeeze(self, x):
        return self.add("Squeeze", x)

    def expand(self, x):
        return self.add("Expand", x, ints(*(self.pick([1, 3]) if n == 1 else 1 for n in (1, *x.shape))))

    def slice(self, x):
        start, end = (self.pick([-(2**63), -9, -2, -1, 0, 1, 2, 9, 2**63 - 1]) for _ in range(2))
        return self.add(
            "Slice", x, ints(start), ints(end), ints(self.axis(x)), ints(self.pick([1, 1, 2, -1, -2]))
        )

    def pad(self, x):
        mode = self.pick(["constant", "edge", "reflect"])
        if mode == "reflect" and any(1 in array.shape for array in x.arrays):
            raise UnusableError
        return self.add("Pad", x, ints(*self.rng.integers(2, size=2)), None, ints(self.axis(x)), mode=mode)

    def concat(self, x):
        return self.add(
            "Concat", x, self.pick([y for y in self.values if y.dtype == x.dtype]), axis=self.axis(x)
        )

    def gather(self, x):
        return self.add(
            "Gather", x, self.rng.integers(-2, 2, self.pick([(), (3,), (2, 1)])), axis=self.axis(x)
        )

    def tile(self, x):
        return self.add("Tile", x, self.rng.integers(1, 3, x.rank))

    def branch(self, x):
        """On the number of elements, and now and then to results of different ranks."""
        many = self.add("Greater", self.add("Size", x), np.array(self.pick([1, 8, 30])))
        a, b = self.name(), self.name()
        first = _body([helper.make_node("Identity", [x.name], [a])], [], [a])
        second = _body([helper.make_node(self.pick(["Transpose", "Flatten"]), [x.name], [b])], [], [b])
        return self.add("If", many, then_branch=first, else_branch=second, captures=[x])

    def loop(self, x):
        i, going, total, again, more, row = (self.name() for _ in range(6))
        nodes = [
            helper.make_node("Identity", [going], [again]),
            helper.make_node("Add", [total, x.name], [more]),
            helper.make_node("Neg", [total], [row]),
        ]
        inputs = [declare(i, 0), declare(going, True), helper.make_empty_tensor_value_info(total)]
        outputs = self.pick([[again, more], [again, more, row]])
        body = _body(nodes, inputs, outputs)
        return self.add("Loop", np.array(self.pick([1, 3])), np.True_, x, body=body, outputs=len(outputs) - 1)
