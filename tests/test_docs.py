"""The manual's examples run, as do those of the first release, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import mpsgraph as mg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED_PAGES = sorted((ROOT / "tests/released/manual").glob("*.md"))


def examples(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def each_version(*languages, names=None):
    """Runs a test on each page with such examples, and on its released version where those differ."""
    distinct = {}
    for page in PAGES + RELEASED_PAGES:
        blocks = tuple(block for language in languages for block in examples(page, language))
        if blocks and (names is None or page.name in names):
            distinct.setdefault(blocks, page)
    return pytest.mark.parametrize(
        "page", [*distinct.values()], ids=lambda page: "released-" * (page in RELEASED_PAGES) + page.name
    )


def shell_lines(page):
    return [line for block in examples(page, "sh") for line in block.splitlines() if line]


def shell(script, folder):
    """Runs commands in a folder that has the checkout's sources, as a reader would from its root."""
    for name in ("bench", "examples"):
        if not (folder / name).exists():
            (folder / name).symlink_to(ROOT / name)
    # The package need not have been installed with its command.
    prologue = f'mpsgraph() {{ {shlex.quote(sys.executable)} -m mpsgraph "$@"; }}\n'
    command = ["bash", "-eo", "pipefail", "-c", prologue + script]
    environment = os.environ | {"MPSGRAPH_DEVICE": "cpu"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, script + done.stdout + done.stderr


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.gpu
@each_version("python")
def test_examples_run_in_order(page, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples(page)))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@each_version("sh", names=["cli.md"])
def test_the_command_line_examples(page, tmp_path):
    import onnx

    model = """<ir_version: 10, opset_import: ["": 21]>
    masked (int64[batch, 2] input_ids, int64[batch, 2] attention_mask) => (int64[batch, 2] kept) {
      kept = Mul(input_ids, attention_mask)
    }"""
    onnx.save(onnx.parser.parse_model(model), tmp_path / "model.onnx")
    np.save(tmp_path / "ids.npy", [[7, 8]])
    np.save(tmp_path / "mask.npy", [[1, 0]])
    for line in shell_lines(page):
        if line == "mpsgraph selftest --device metal":
            line += " --only 'op/add/*'"  # the whole of it has a test of its own
        if mg.default_device().name != "metal":
            line = line.replace("--device metal", "--device cpu")
        if line.startswith("mpsgraph ") and (
            "| dot" not in line or shutil.which("dot") or "CI" in os.environ
        ):
            shell(line, tmp_path)
    assert np.load(tmp_path / "results.npz")["kept"].tolist() == [[7, 0]]


@pytest.mark.slow
@each_version("cmake", "cpp", "sh", names=["cpp.md"])
def test_the_cpp_examples(page, tmp_path):
    build_the_example, _ = examples(page, "sh")
    shell(build_the_example, tmp_path)
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.cpp").write_text(*examples(page, "cpp"))
    project = "cmake_minimum_required(VERSION 3.20)\nproject(app CXX)\nadd_executable(app main.cpp)\n"
    (tmp_path / "app/CMakeLists.txt").write_text(project + "".join(examples(page, "cmake")))
    configure = 'cmake -S app -B app/build -Dmpsgraph_DIR="$(mpsgraph config --cmake-dir)"'
    shell(f"{configure}; cmake --build app/build; app/build/app", tmp_path)


@pytest.mark.slow
@each_version("c", "sh", names=["c.md"])
def test_the_c_examples(page, tmp_path):
    shell(*examples(page, "sh"), tmp_path)
    (tmp_path / "main.c").write_text(*examples(page, "c"))
    flags = f"-std=c99 -pedantic-errors -I{ROOT}/csrc/include -L$package -Wl,-rpath,$package"
    shell(f"package=$(mpsgraph config --cmake-dir)/..; cc main.c {flags} -lmpsgraph; ./a.out", tmp_path)


@each_version("sh")
def test_commands_name_files_and_options_that_exist(page):
    """Also for those that set up an environment or run a benchmark, which no test can wait for."""
    for line in shell_lines(page):
        words = shlex.split(line, comments=True)
        paths = [ROOT / word for word in words if re.match(r"(scripts|bench|tests|examples|docs)/", word)]
        assert [path for path in paths if not path.exists()] == []
        if paths and paths[0].is_file() and paths[0].name != "standin":
            source = paths[0].read_text()
            assert [word for word in words if word.startswith("--") and word not in source] == []


@each_version("python", "mlir", names=["formats.md"])
def test_the_text_that_is_shown_is_what_dump_gives(page):
    namespace = {}
    exec(examples(page)[0], namespace)
    assert examples(page, "mlir") == [namespace["g"].dump()]


def test_the_converter_that_is_shown_is_the_real_one():
    (shown,) = examples(ROOT / "docs/onnx.md", "py")
    assert shown in (ROOT / "python/mpsgraph/onnx/_converters/elementwise.py").read_text()


@pytest.mark.gpu
@each_version("py", names=["metal.md", "metal-checks.md"])
def test_the_metal_fragments(page, monkeypatch):
    if "STANDIN_LIBRARY" not in os.environ:
        pytest.skip("needs scripts/standin")
    import apple_standin
    from apple_standin import objects

    # PyObjC's part is played by the stand-in's objects.
    device = SimpleNamespace(newBufferWithLength_options_=lambda n, _: objects.buffer(np.ones(n, np.uint8)))
    proxies = SimpleNamespace(objc_object=lambda c_void_p: objects.retained(c_void_p.value))
    monkeypatch.setitem(sys.modules, "objc", proxies)
    seen = []
    encoder = SimpleNamespace(setBuffer_offset_atIndex_=lambda buffer, at, _: seen.append(buffer.numpy()[at]))
    graph = mg.Graph()
    exe = graph.compile(graph.placeholder((None, None, 4), mg.uint8, "x")[:1, :1] + 1, device="metal")
    feeds = {"x": np.ones((2, 2, 4), np.uint8)}
    given = {"device": device, "encoder": encoder, "exe": exe, "feeds": feeds}
    for fragment in examples(page, "py"):
        exec(fragment, {"mg": mg, "apple_standin": apple_standin, **given})
    assert seen == [2] * (page.name == "metal.md")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "examples/README.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), target


def test_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
