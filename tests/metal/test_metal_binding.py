"""Which views are bound in place, and where weights live."""

import numpy as np
import pytest
from metal_helpers import assert_close, assert_same, bfloat16, compiled, copying, noise, on_metal

import mpsgraph as mg

IN_PLACE = {
    "dense": lambda x: x,
    "offset": lambda x: x[1:],
    "padded rows": lambda x: x[..., :3],
    "stepped": lambda x: x[::2, 1:, 1::2],
    "column": lambda x: x[:, 2:3, 1],
    "rotated": lambda x: x.transpose((1, 2, 0)),
    "mirrored axes": lambda x: x[1:, :, ::2].transpose((2, 1, 0)),
    "one element": lambda x: x[1, 2, 3, ...],
}


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize("view", IN_PLACE)
@pytest.mark.parametrize("place", [np.copy, on_metal])
def test_views_are_read_and_written_in_place(dtype, view, place):
    take, values = IN_PLACE[view], noise((4, 5, 6), dtype)
    source, target = place(values), place(np.zeros_like(values))
    exe = compiled(lambda x: {"y": x + x}, take(values), strict=True)
    with copying(0):
        exe.run({"x0": take(source)}, out={"y": take(target)})
    expected = np.zeros_like(values)
    take(expected)[...] = take(values) * 2
    assert_same(np.asarray(target), expected)


@pytest.mark.parametrize(
    "view",
    [
        noise((3, 4))[::-1],
        np.broadcast_to(noise(4), (3, 4)),
        np.frombuffer(b"\0" + noise((3, 4)).tobytes(), np.float32, offset=1).reshape(3, 4),
    ],
    ids=["negative", "zero", "misaligned"],
)
def test_other_views_are_copied_and_counted(view):
    exe = compiled(lambda x: x + x, view)
    with copying(view.nbytes):
        assert_same(exe(view).numpy(), 2 * view)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_a_product_gets_dense_operands(dtype):
    ones, weight = np.broadcast_to(np.ones(1, dtype), (64, 3)), noise((16, 3), dtype).T
    exe = compiled(lambda x, y: x @ y, ones, weight)
    with copying(ones.nbytes + weight.nbytes):
        assert_close(exe(ones, weight).numpy(), np.ones((64, 3)) @ weight.astype(np.float64), dtype)


def test_a_product_gets_a_dense_operand_through_a_transpose():
    x, weight = noise((3, 4)), noise((5, 8), seed=1)[:, ::2]
    exe = compiled(lambda x, y: x @ mg.matrix_transpose(y), x, weight)
    with copying(weight.nbytes):
        assert_close(exe(x, weight).numpy(), x.astype(np.float64) @ weight.T)


@pytest.mark.usefixtures("at_its_worst")
@pytest.mark.parametrize("bias", [0, 1])
def test_a_product_gets_a_dense_result_even_with_a_bias(bias):
    x, out = noise((3, 3)), np.zeros((3, 6), np.float32)
    compiled(lambda x: {"y": x @ x + x if bias else x @ x}, x).run({"x0": x}, out={"y": out[:, ::2]})
    assert_close(out[:, ::2], x.astype(np.float64) @ x + bias * x)


@pytest.mark.usefixtures("at_its_worst")
@pytest.mark.parametrize("dtype", [bool, np.int64, np.float16])
def test_results_that_only_rename_memory_are_written(dtype):
    def renamed(x):
        chosen = mg.where(x == x[0], x, x[1])
        return mg.reshape(x, (6,)), chosen, mg.reshape(chosen, (3, 2))

    x = noise((2, 3), dtype)
    chosen = np.where(x == x[0], x, x[1])
    for result, expected in zip(
        compiled(renamed, x)(x), [x.ravel(), chosen, chosen.reshape(3, 2)], strict=True
    ):
        assert_same(result.numpy(), expected)


def test_a_convolution_gets_a_dense_weight():
    image = np.array([[[[1, 10], [100, 1000]]]], np.float32)
    weight = np.array([[[[1, 2], [3, 4]]]], np.float32).swapaxes(2, 3)
    assert compiled(mg.nn.conv2d, image, weight)(image, weight).item() == 4231


def test_padded_rows_at_an_offset_or_without_the_last_padding():
    values = noise((3, 4))
    exe = compiled(lambda x: x + x, values[:, :3], strict=True)
    for offset in (0, 4):
        buffer = on_metal(values).buffer
        data = mg.TensorData.from_buffer(buffer, (3, 3), mg.float32, offset=offset, row_bytes=16)
        assert_same(exe(data).numpy(), 2 * values[:, offset // 4 :][:, :3])


@pytest.mark.usefixtures("at_its_worst")
def test_padded_rows_that_end_with_their_buffer(objects):
    values = noise(11)
    buffer = mg.metal.adopt(objects.buffer(values)).buffer
    data = mg.TensorData.from_buffer(buffer, (3, 3), mg.float32, row_bytes=16)
    rows = np.append(values, values[0]).reshape(3, 4)[:, :3]
    assert_same(compiled(lambda x: x + x, rows)(data).numpy(), 2 * rows)


def test_a_reshaped_view_is_bound_through_the_identity(standin):
    values = noise((4, 6))
    exe = compiled(lambda x: x + x, values[1:].reshape(2, 9))
    source = on_metal(values)[1:]
    with standin.recording() as record:
        view = source.reshape((2, 9))
    assert (
        record.selectors["reshapeWithSourceArray:shape:"]
        + record.selectors["reshapeWithCommandBuffer:sourceArray:shape:destinationArray:"]
    )
    with standin.recording() as record, copying(0):
        assert_same(exe(view).numpy(), 2 * values[1:].reshape(2, 9))
    assert record.selectors["initWithMPSNDArray:"] == 0


def test_memory_that_metal_will_not_wrap_is_copied_and_counted(standin):
    x, y = noise(4096), np.zeros(4096, np.float32)
    exe = compiled(lambda x: {"y": x + x}, x)
    with standin.hardware(refuse_no_copy=True):
        with copying(x.nbytes + y.nbytes):
            exe.run({"x0": x}, out={"y": y})
        with pytest.raises(mg.Error):
            mg.Buffer.wrap(x, "metal")
    assert_same(y, 2 * x)


@pytest.mark.parametrize("feed", [noise(2), noise(3, np.int32)], ids=["shape", "dtype"])
def test_a_feed_that_differs_from_its_placeholder_never_reaches_metal(feed):
    exe = compiled(lambda x: x + x, noise(3), strict=True)
    exe(noise(3))
    with pytest.raises((mg.ShapeError, mg.DTypeError), match="x0"):
        exe(on_metal(feed))


def test_inputs_and_outputs_keep_their_order():
    arrays = [np.full(2, i, np.float32) for i in range(7)]
    results = compiled(lambda *inputs: [x + 10 * i for i, x in enumerate(inputs)], *arrays)(*arrays)
    assert [result.tolist() for result in results] == [[11 * i] * 2 for i in range(7)]


def test_an_input_that_a_workaround_leaves_unused():
    x, update, starts = noise(3), noise(3, seed=1), np.zeros(1, np.int64)
    assert_same(compiled(mg.update_slice, x, update, starts)(x, update, starts).numpy(), update)


@pytest.mark.parametrize(("misalignment", "copies"), [(0, 0), (1, 1), (4, 1)])
def test_all_shapes_share_one_copy_of_a_weight(misalignment, copies):
    values = noise((128, 64))
    storage = np.zeros(values.nbytes + 32, np.uint8)
    start = -storage.ctypes.data % 16 + misalignment
    storage[start : start + values.nbytes] = values.view(np.uint8).ravel()
    storage.flags.writeable = False
    weight = storage[start : start + values.nbytes].view(np.float32).reshape(values.shape)
    graph = mg.Graph()
    x = graph.placeholder(("n", 128), mg.float32, name="x")
    exe = graph.compile(x @ graph.constant(weight), device="metal")
    with copying(copies * values.nbytes):
        for rows in (1, 2, 3):
            assert_close(exe(noise((rows, 128))).numpy(), noise((rows, 128)).astype(np.float64) @ values)


def test_programs_stay_on_the_gpu_and_are_compiled_ahead(standin):
    exe = compiled(lambda x: x + x, noise(3))
    with standin.recording() as record:
        exe.warmup({"x0": (3,)})
    assert (record.compiles_at_level_0, record.compiles_at_level_1) == (1, 0)
    assert record.selectors["specializeWithDevice:inputTypes:compilationDescriptor:"] == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[1:, 1], np.s_[1:2], np.s_[:, 1::2]])
def test_private_memory_is_copied_by_the_gpu(objects, dtype, view):
    values = noise((4, 7), dtype)
    data = mg.metal.adopt(objects.buffer(values, private=True), values.shape, values.dtype)
    assert not data.buffer.host_visible
    assert_same(data[view].numpy(), values[view])


@pytest.mark.slow
def test_a_copy_of_four_gibibytes_arrives(objects):
    size = 2**32 + 4
    source, target = objects.zeros(size, private=True), objects.zeros(size, private=True)
    source.numpy()[[0, -1]] = 1, 2
    mg.NDArrayIdentity("metal").reshape(mg.metal.adopt(source), (size,), out=mg.metal.adopt(target))
    assert target.numpy()[[0, -1]].tolist() == [1, 2]


def test_apples_own_text_is_dumped(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("MPSGRAPH_DUMP", str(tmp_path))
    compiled(mg.exp, noise(3))(noise(3))
    (listing,) = tmp_path.glob("*metal.device.txt")
    assert "exponent" in listing.read_text()
    assert capfd.readouterr().err == ""
