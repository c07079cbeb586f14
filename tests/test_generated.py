"""What scripts/generate writes is current, and Python's calls fit the declarations that it reads."""

import ast
import functools
import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

from generators import api_reference, cpp_functions, declarations, docstrings, kernel_variants, op_reference
from mpsgraph import _core
from released.public_names import python_names

ROOT = Path(__file__).parents[1]
FUNCTIONS = {function.name: function for function in declarations.declarations()}
# Helpers that take a builder function's name, and how many arguments they go on to pass.
FORWARDERS = {"_unary": 1, "_binary": 2, "_operator": 2, "_operators": 2}


def test_the_generated_files_are_current():
    outputs = runpy.run_path(str(ROOT / "scripts" / "generate"))["outputs"]()
    stale = [name for name, text in outputs if (ROOT / name).read_text() != text]
    assert stale == [], "run scripts/generate"


def test_no_variant_outlives_its_kernel():
    found = {path.relative_to(ROOT).as_posix() for path in (ROOT / kernel_variants.FOLDER).iterdir()}
    assert found == dict(kernel_variants.units()).keys()


def test_the_reference_reads_the_op_table_as_the_compiler_does():
    read = [(kind.lower(), row[0], row[3], row[4]) for kind, row in op_reference.primitive_rows()]
    table = _core.op_table()
    assert read == [(kind, f"`{name}`", ", ".join(attrs), meaning) for name, kind, _, attrs, meaning in table]


def test_help_shows_the_docstrings_of_the_stub():
    written = dict(docstrings.stub_docstrings())
    assert len(written) > 60
    shown = {name: functools.reduce(getattr, name.split("."), _core).__doc__ for name in written}
    # pybind11 puts a signature first.
    assert [name for name, text in written.items() if not (shown[name] or "").strip().endswith(text)] == []


def test_every_public_name_is_in_a_reference_and_has_a_docstring():
    """The generator reads the sources. This asks the package itself."""
    api, ops = ((ROOT / "docs" / page).read_text() for page in ("api.md", "ops.md"))
    entries = {part.partition("`")[0]: part for part in re.split(r"^#+ `", api, flags=re.MULTILINE)}
    missing, undocumented = [], []
    for path, _ in python_names():
        owner, _, name = path.replace("mpsgraph", "mg", 1).rpartition(".")
        value = pkgutil.resolve_name(path)
        if name.startswith("_") or inspect.ismodule(value):
            continue
        is_op = owner in ("mg", "mg.nn") and f"| `{name}(" in ops
        is_member = re.search(rf"[`. ]{name}[`(]", entries.get(owner, ""))
        if not (is_op or is_member or f"`{owner}.{name}`" in api):
            missing.append(path)
        if (callable(value) or isinstance(value, property)) and not value.__doc__:
            undocumented.append(path)
    assert missing == [] and undocumented == []


@pytest.mark.parametrize(
    ("source", "name"),
    [("def f(): ...", "f"), ("class f: ...", "f"), ("class f:\n 'A class.'\n def g(self): ...", "f.g")],
)
def test_a_public_name_without_a_docstring_is_refused(source, name):
    with pytest.raises(SystemExit, match=f"^{name} is public, and needs a docstring"):
        list(api_reference.entry("f", ast.parse(source).body[0]))


def builder_calls(source):
    """The caller, the builder function's name and the arguments, wherever that name is written out."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(ast.Name(caller) | ast.Attribute(attr=caller), [ast.Constant(str(name)), *rest]):
                # Names that start with a dot are the bindings' own.
                if caller in ("build", "build_list", *FORWARDERS) and not name.startswith("."):
                    yield caller, name, rest


def mistakes(source):
    for caller, name, arguments in builder_calls(source):
        if name not in FUNCTIONS:
            yield f"{name} is not declared"
            continue
        wanted = len(FUNCTIONS[name].parameters)
        plain = sum(not isinstance(argument, ast.Starred) for argument in arguments)
        given = FORWARDERS.get(caller, plain)
        if given > wanted or (given < wanted and plain == len(arguments)):
            yield f"{name} takes {wanted} arguments, not {given}"
        if (caller == "build_list") != (FUNCTIONS[name].result == "Tensors"):
            yield f"{name} returns {FUNCTIONS[name].result}"


def test_every_call_fits_its_declaration():
    sources = {path: path.read_text() for path in (ROOT / "python").rglob("*.py")}
    assert [f"{path}: {text}" for path, source in sources.items() for text in mistakes(source)] == []
    called = {name for source in sources.values() for _, name, _ in builder_calls(source)}
    assert called >= {name for name, function in FUNCTIONS.items() if function.is_public}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('build("rellu", x)', "rellu is not declared"),
        ('build("softmax", x, name="softmax")', "softmax takes 2 arguments, not 1"),
        ('build("relu", x, y, *more)', "relu takes 1 arguments, not 2"),
        ('_unary("add", "The sum.")', "add takes 2 arguments, not 1"),
        ('build("nonzero", x)', "nonzero returns Tensors"),
    ],
)
def test_a_wrong_call_is_found(source, expected):
    assert list(mistakes(source)) == [expected]


def test_a_declaration_that_cannot_be_generated_is_refused():
    with pytest.raises(SystemExit, match="cannot read"):
        list(declarations.parse_header("MG_PUBLIC void reset(Tensor x);\n", "mpsgraph"))
    functions = list(
        declarations.parse_header("MG_PUBLIC Tensor pick(Tensor x, const Index& i);\n", "mpsgraph")
    )
    with pytest.raises(SystemExit, match="pick: `const Index&` has no public form"):
        cpp_functions.public_header(functions)
