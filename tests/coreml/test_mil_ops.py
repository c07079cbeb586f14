"""MIL's ops, from programs that coremltools' builder makes, in memory and as packages."""

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, Program, get_new_symbol, types
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry
from mil_cases import CASES, IMAGE, Fed, X, floats, narrow, rng

import mpsgraph as mg
from mpsgraph import coreml
from mpsgraph.coreml._registry import converters, op_names

IOS18 = ct.target.iOS18
TESTED_BELOW = {
    *("const", "classify", "cond", "while_loop", "read_state", "write_state", "coreml_update_state"),
    *("make_list", "list_length", "list_read", "list_write", "list_gather", "list_scatter"),
    *("random_bernoulli", "random_categorical", "random_normal", "random_uniform"),
}


def run(graph, feeds, device="cpu"):
    return [np.asarray(result) for result in graph.compile(device=device).run(feeds).values()]


def through_package(program, folder, **options):
    options = {"pass_pipeline": ct.PassPipeline.EMPTY, "compute_precision": ct.precision.FLOAT32} | options
    model = ct.convert(program, minimum_deployment_target=IOS18, skip_model_load=True, **options)
    model.save(str(folder / "a model.mlpackage"))
    return mg.load(folder / "a model.mlpackage")


@pytest.fixture(params=["builder", "package"])
def load(request, tmp_path):
    return coreml.from_program if request.param == "builder" else lambda p: through_package(p, tmp_path)


def call(case, resolve):
    def resolved(value):
        if isinstance(value, Fed):
            return resolve(value)
        return type(value)(map(resolved, value)) if isinstance(value, list | tuple) else value

    results = getattr(mb, case.op)(**{name: resolved(value) for name, value in case.arguments.items()})
    return list(results) if isinstance(results, list | tuple) else [results]


def expected_results(case):
    if case.expected is not None:
        return list(case.expected) if isinstance(case.expected, tuple) else [case.expected]
    with Function({}, opset_version=ct.target[f"iOS{case.opset}"]):
        results = call(case, lambda fed: fed.array.copy())
    if not case.op.startswith("constexpr"):
        return [result.val for result in results]
    values = results[0].op.materialized_val_inference()
    return list(values) if isinstance(values, tuple) else [values]


def build(cases):
    """One program that holds the cases, and its feeds."""
    given = [
        v
        for case in cases
        for a in case.arguments.values()
        for v in (a if isinstance(a, list | tuple) else [a])
    ]
    feeds = {f"fed{id(value)}": value.array for value in given if isinstance(value, Fed)}
    specs = {
        name: mb.placeholder(a.shape, types.numpy_type_to_builtin_type(a.dtype)) for name, a in feeds.items()
    }
    with Function(specs, opset_version=ct.target[f"iOS{cases[0].opset}"]) as function:
        function.set_outputs(
            [r for case in cases for r in call(case, lambda fed: function.inputs[f"fed{id(fed)}"])]
        )
    program = Program()
    program.add_function("main", function)
    return program, feeds


def check(cases, results):
    expected = [(case.op, value) for case in cases for value in expected_results(case)]
    for result, (op, value) in zip(results, expected, strict=True):
        assert result.shape == np.shape(value), op
        np.testing.assert_allclose(result, value, rtol=1e-4, atol=1e-5, err_msg=op)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_op(case, device):
    program, feeds = build([case])
    results = run(coreml.from_program(program), feeds, device)
    check([case], results)
    declared = [types.nptype_from_builtin(output.dtype) for output in program.functions["main"].outputs]
    assert [result.dtype for result in results] == declared


def test_every_op_has_a_case():
    assert set(op_names()) == {case.op for case in CASES} | TESTED_BELOW


def test_converters_take_every_argument_that_coremltools_defines():
    run_time_forms = ("Tensor", "Extent", "Any", "Values")
    for op in converters().keys() & SSAOpRegistry.core_ops.keys():
        parameters = converters()[op].parameters
        for version in SSAOpRegistry.core_ops[op].values():
            for name, defined in version.input_spec.input_types.items():
                if not name.startswith("_"):
                    assert name in parameters, (op, name)
                    parameter = parameters[name]
                    assert not defined.optional or parameter.default is not parameter.empty, (op, name)
                    assert defined.const or parameter.annotation.startswith(run_time_forms), (op, name)


def test_the_cases_in_one_package(tmp_path):
    # A package cannot take bytes or truth values, or give a constant or a narrow integer.
    cases = [
        case
        for case in CASES
        if case.opset == 18
        and not case.op.startswith(("constexpr", "logical", "select", "dequantize", "range"))
    ]
    program, feeds = build(cases)
    check(cases, run(through_package(program, tmp_path), feeds))


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.op.startswith("constexpr")], ids=lambda c: c.op
)
def test_compressed_weights_in_a_package(case, tmp_path):
    @mb.program([mb.TensorSpec((1,))], opset_version=ct.target[f"iOS{case.opset}"])
    def program(x):
        results = call(case, None)
        if len(results) == 2:
            results = [mb.constexpr_sparse_to_dense(mask=results[0], nonzero_data=results[1])]
        return mb.add(x=x, y=results[0])

    target = ct.target[f"iOS{case.opset}"]
    model = ct.convert(
        program,
        minimum_deployment_target=target,
        compute_precision=ct.precision.FLOAT32,
        skip_model_load=True,
    )
    (result,) = run(coreml.from_program(model), {"x": [0]})
    *mask, values = expected_results(case)
    np.testing.assert_allclose(result[mask[0] != 0] if mask else result, values, rtol=1e-6)


@pytest.mark.parametrize(
    ("element", "blocks", "op"),
    [
        ("int4", (24, 2), "linear"),
        ("uint4", (1, 1), "linear"),
        ("int8", (24, 1), "linear"),
        ("uint8", (3, 4), "matmul"),
    ],
)
def test_quantised_weights_stay_packed(load, device, element, blocks, op):
    bits, signed = int(element[-1]), element[0] == "i"
    data = narrow(rng.integers(0, 1 << bits, (24, 64)) - signed * (1 << (bits - 1)), element)
    scale, offset = floats(*blocks), narrow(rng.integers(0, 7, blocks), element)
    x = floats(3, 64)

    @mb.program([mb.TensorSpec(x.shape)], opset_version=IOS18)
    def program(x):
        if op == "linear":
            return mb.linear(
                x=x, weight=mb.constexpr_blockwise_shift_scale(data=data, scale=scale, offset=offset)
            )
        return mb.matmul(
            x=x, y=mb.constexpr_blockwise_shift_scale(data=data.T, scale=scale.T, offset=offset.T)
        )

    graph = load(program)
    assert f'format = "{element[0]}{bits}"' in graph.dump()
    assert [step.name for step in graph.compile(device="cpu").plan({"x": x})] == ["block_linear"]
    block = np.ones((24 // blocks[0], 64 // blocks[1]))
    expected = x @ ((data - np.kron(offset, block)) * np.kron(scale, block)).T
    np.testing.assert_allclose(run(graph, {"x": x}, device)[0], expected, atol=1e-4 * abs(expected).max())


def test_flexible_shapes(load, device):
    @mb.program([mb.TensorSpec((get_new_symbol(), 4, get_new_symbol(), 8))], opset_version=IOS18)
    def program(x):
        extents = mb.shape(x=x)
        batch = mb.slice_by_size(x=extents, begin=[0], size=[1])
        doubled = mb.upsample_nearest_neighbor(x=x, scale_factor_height=2)
        return mb.reshape(x=doubled, shape=mb.concat(values=[batch, [-1]], axis=0))

    graph = load(program)
    for x in (IMAGE, IMAGE[:1, :, :3]):
        np.testing.assert_array_equal(
            run(graph, {"x": x}, device)[0], x.repeat(2, axis=2).reshape(len(x), -1)
        )


def test_control_flow(load, device):
    @mb.program([mb.TensorSpec((1,)), mb.TensorSpec((1,))], opset_version=IOS18)
    def program(x, limit):
        def step(value, seen):
            small = mb.squeeze(x=mb.less(x=value, y=4.0))
            value = mb.cond(
                pred=small, _true_fn=lambda: mb.add(x=value, y=1.0), _false_fn=lambda: mb.square(x=value)
            )
            return value, mb.concat(values=[seen, value], axis=0)

        return mb.while_loop(_cond=lambda value, _: mb.less(x=value, y=limit), _body=step, loop_vars=(x, x))

    last, seen = run(load(program), {"x": [2], "limit": [20]}, device)
    assert (last.tolist(), seen.tolist()) == ([256], [2, 3, 4, 16, 256])


def test_lists(load):
    @mb.program([mb.TensorSpec((2, 3, 4))], opset_version=IOS18)
    def program(x):
        items = mb.list_scatter(ls=mb.make_list(init_length=1, elem_shape=(3, 4)), indices=[1, 0], value=x)
        items = mb.list_write(ls=items, index=2, value=mb.abs(x=mb.list_read(ls=items, index=0)))
        return mb.list_gather(ls=items, indices=[2, 1]), mb.list_length(ls=items)

    gathered, length = run(load(program), {"x": X})
    np.testing.assert_array_equal(gathered, [abs(X[1]), X[0]])
    assert length == 3


def test_state_is_an_input_and_an_output(load, device):
    specs = [mb.TensorSpec((2,), types.fp16), mb.StateTensorSpec((2,), types.fp16)]

    @mb.program(specs, opset_version=IOS18)
    def program(x, total):
        updated = mb.coreml_update_state(state=total, value=mb.add(x=mb.read_state(input=total), y=x))
        return mb.square(x=updated, name="squared")

    executable, total = load(program).compile(device=device), np.zeros(2, np.float16)
    for _ in range(3):
        squared = executable.run({"x": [1, 2], "total": total}, out={"total": total})["squared"]
    assert (total.tolist(), squared.tolist()) == ([3, 6], [9, 36])


@pytest.mark.parametrize(("labels", "best"), [(["cat", "dog", "eel"], 1), ([10, 20, 30], 20)])
def test_a_classifier(tmp_path, labels, best):
    @mb.program([mb.TensorSpec((1, 3))], opset_version=IOS18)
    def program(x):
        return mb.identity(x=x)

    graph = through_package(program, tmp_path, classifier_config=ct.ClassifierConfig(labels))
    label, scores = run(graph, {"x": [[0.25, 0.5, 0.25]]})
    assert (label, scores.tolist()) == (best, [0.25, 0.5, 0.25])


def test_random_ops_follow_their_distributions():
    count = 20_000

    @mb.program([mb.TensorSpec((1, 2))], opset_version=IOS18)
    def program(x):
        return (
            mb.random_uniform(shape=[count], low=2.0, high=4.0, seed=1),
            mb.random_normal(shape=[count], mean=1.0, stddev=0.5, seed=2),
            mb.random_bernoulli(shape=[count], prob=0.2, seed=3),
            mb.random_categorical(x=x, size=count, seed=4),
        )

    draws = run(coreml.from_program(program), {"x": np.log([[1, 9]])})
    moments = [(values.mean(), values.std()) for values in draws]
    np.testing.assert_allclose(moments, [(3, 3**-0.5), (1, 0.5), (0.2, 0.4), (0.9, 0.3)], atol=0.02)


@pytest.mark.parametrize("runs", [100, pytest.param(3000, marks=pytest.mark.slow)])
def test_a_mutated_package_loads_or_is_refused(tmp_path, runs):
    wanted = ("conv", "slice_by_index", "rnn", "split", "layer_norm")
    through_package(build(list({case.op: case for case in CASES if case.op in wanted}.values()))[0], tmp_path)
    (path,) = tmp_path.glob("**/model.mlmodel")
    sound, generator, refused = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(runs), 0
    for _ in range(runs):
        damaged = sound.copy()
        damaged[generator.integers(len(sound), size=2)] ^= np.uint8(1 << generator.integers(8))
        path.write_bytes(damaged.tobytes())
        try:
            mg.load(tmp_path / "a model.mlpackage")
        except (mg.FormatError, mg.UnsupportedError):
            refused += 1
    assert 0 < refused < runs
