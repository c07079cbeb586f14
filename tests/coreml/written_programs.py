"""Checks a package that we wrote with coremltools, and computes its results without mpsgraph."""

import logging
import re

import numpy as np

import mpsgraph as mg

CARRIERS = {"b": np.int32, "i": np.int32, "u": np.int32}


def carrier(dtype):
    """The dtype that an input or an output has in Core ML."""
    dtype = np.dtype(dtype)
    return np.dtype(CARRIERS.get(dtype.kind, np.float16 if dtype == np.float16 else np.float32))


def as_feed(array):
    return np.atleast_1d(array).astype(carrier(array.dtype))


def operations(block):
    """Of a protobuf's block or of coremltools' own, and of the blocks inside."""
    for operation in block.operations:
        yield operation
        for inner in operation.blocks:
            yield from operations(inner)


class Written:
    """A package that has passed coremltools' loader, its type inference, and the rules that it leaves out."""

    def __init__(self, path):
        import coremltools as ct
        from coremltools.converters.mil.frontend.milproto.load import load

        logging.getLogger("coremltools").setLevel(logging.ERROR)
        self.path = path
        model = ct.models.MLModel(str(path), skip_model_load=True)
        self.spec = model.get_spec()
        program = load(self.spec, self.spec.specificationVersion, model.weights_dir)
        program.validate()
        program._check_early_error_out_for_invalid_program()
        self.function = program.functions["main"]
        self.body = self.spec.mlProgram.functions["main"].block_specializations["CoreML8"]
        self.declared = {out.name: out.type for op in operations(self.body) for out in op.outputs}
        self._check_names()
        self._check_parameters()

    def _check_names(self):
        description = self.spec.description
        assert [feature.name for feature in description.input] == list(self.function.inputs)
        assert [feature.name for feature in description.output] == list(self.body.outputs)
        names = [*self.function.inputs]
        for operation in operations(self.body):
            names += [result.name for result in operation.outputs]
            names += [parameter.name for block in operation.blocks for parameter in block.inputs]
        assert len(set(names)) == len(names)
        assert all(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) for name in names)

    def _check_parameters(self):
        """coremltools fills in the defaults that a file leaves out, and Core ML does not."""
        given = {op.outputs[0].name: set(op.inputs) for op in operations(self.body)}
        for op in operations(self.function):
            if op.op_type != "const":
                assert {name for name in op.inputs if name[0] != "_"} == given[op.outputs[0].name], op

    def op_types(self):
        return [op.type for op in operations(self.body) if op.type != "const"]

    def read_back(self, *feeds):
        executable = mg.compile(self.path, device="cpu")
        results = executable.run(dict(zip(self.function.inputs, map(as_feed, feeds), strict=True)))
        return [result.numpy() for result in results.values()]

    def infer(self, *feeds):
        """The outputs, by coremltools' value inference for each op in turn."""
        values = dict(zip(self.function.inputs, map(as_feed, feeds), strict=True))
        with np.errstate(all="ignore"):
            return self._run(self.function, values)

    def _run(self, block, values):
        for op in block.operations:
            for var, value in zip(op.outputs, self._results(op, values), strict=True):
                values[var.name] = value
                self._check_declared_shape(var.name, np.shape(value))
        return [np.asarray(values[var.name]) for var in block.outputs]

    def _check_declared_shape(self, name, shape):
        if name in self.declared:
            dims = self.declared[name].tensorType.dimensions
            assert all(
                d.HasField("unknown") or d.constant.size == n for d, n in zip(dims, shape, strict=True)
            )

    def _results(self, op, values):
        if op.op_type == "const":
            return [op.outputs[0].val]
        if op.op_type.startswith("constexpr_"):
            return [op.materialized_val_inference()]
        if op.op_type == "cond":
            return self._run(op.blocks[0 if values[op.pred.name] else 1], values)
        if op.op_type == "while_loop":
            carried = [values[var.name] for var in op.loop_vars]

            def run(block):
                return self._run(
                    block, values | {v.name: x for v, x in zip(block.inputs, carried, strict=True)}
                )

            while run(op.blocks[0])[0]:
                carried = run(op.blocks[1])
            return carried
        arguments = {
            name: [values[each.name] for each in var] if isinstance(var, list | tuple) else values[var.name]
            for name, var in op.inputs.items()
        }
        return infer_op(op.op_type, arguments)


def infer_op(op_type, arguments):
    import coremltools as ct
    from coremltools.converters.mil import Builder
    from coremltools.converters.mil.mil import Function, types

    def constant(value):
        if isinstance(value, list):
            return [constant(each) for each in value]
        if isinstance(value, str):
            return value
        return bool(value) if np.ndim(value) == 0 and value.dtype == bool else np.array(value)[()]

    if op_type == "gather":
        assert (np.asarray(arguments["indices"]) >= 0).all(), "Core ML's indices do not count from the end"
    with Function({}, opset_version=ct.target.iOS18):
        results = getattr(Builder, op_type)(**{name: constant(value) for name, value in arguments.items()})
    results = results if isinstance(results, list | tuple) else [results]
    if op_type in BY_DEFINITION:
        computed = [BY_DEFINITION[op_type](**arguments)]
    else:
        computed = [result.val for result in results]
    assert all(value is not None for value in computed), f"coremltools infers no value for {op_type}"
    return [
        np.asarray(value, types.nptype_from_builtin(result.dtype)).reshape(result.shape)
        for value, result in zip(computed, results, strict=True)
    ]


def _torch(name, x, *arguments, **keywords):
    import torch

    given = [
        torch.from_numpy(a.astype(np.float64)) if isinstance(a, np.ndarray) else a for a in (x, *arguments)
    ]
    return getattr(torch.nn.functional, f"{name}{x.ndim - 2}d")(*given, **keywords).numpy()


def _padded(x, pad, value=0):
    return np.pad(x, [(0, 0), (0, 0), *pad.reshape(-1, 2)], constant_values=value)


def _conv(x, weight, strides, pad_type, pad, dilations, groups, bias=None):
    assert pad_type == "custom"
    return _torch("conv", _padded(x, pad), weight, bias, strides.tolist(), 0, dilations.tolist(), int(groups))


def _conv_transpose(x, weight, strides, pad_type, pad, dilations, groups, bias=None, output_shape=None):
    assert pad_type == "custom"
    whole = _torch("conv_transpose", x, weight, bias, strides.tolist(), 0, 0, int(groups), dilations.tolist())
    return whole[(..., *(slice(before, -after or None) for before, after in pad.reshape(-1, 2)))]


def _pool(name, value):
    def pool(x, kernel_sizes, strides, pad_type, pad, ceil_mode, exclude_padding_from_average=False):
        assert pad_type == "custom" and not ceil_mode and not exclude_padding_from_average
        return _torch(name, _padded(x, pad, value), kernel_sizes.tolist(), strides.tolist())

    return pool


def _scatter(data, indices, updates, axis, mode, validate_indices):
    assert axis == 0 and (indices >= 0).all()
    result = data.copy()
    if mode == "update":
        result[indices] = updates
    else:
        {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}[mode].at(
            result, indices, updates
        )
    return result


# coremltools infers no values for these. Their parameters are checked against the programs that it makes.
BY_DEFINITION = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _pool("max_pool", -np.inf),
    "avg_pool": _pool("avg_pool", 0),
    "random_uniform": lambda shape, low, high, seed: np.random.default_rng(0).uniform(low, high, shape),
    "scatter": _scatter,
    "silu": lambda x: x / (1 + np.exp(-x)),
}
