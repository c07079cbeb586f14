"""Reads MIL text, as Core ML's compiler writes it to `model.mil`."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import numpy as np

from mpsgraph import FormatError, UnsupportedError
from mpsgraph._files import MIL_START

from ._program import (
    MAX_RANK,
    NARROW_BITS,
    Array,
    Block,
    Default,
    Function,
    Literal,
    Operation,
    Type,
    Variable,
    check_block_depth,
    has_dtype,
    numpy_dtype,
)
from ._weights import BlobReader, static_shape

_T = TypeVar("_T")
_MAX_NESTING = 32
_MAX_ELEMENTS = 1 << 56
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_CONTAINERS = ("tensor", "state", "list", "tuple", "dict", "pixel_buffer", "tensor_buffer")
_TOKEN = re.compile(r'(?:\s|//[^\r\n]*+)*+("(?:[^"\\\n]|\\.)*+"|->|[\w.@+-]++|.|\Z)')
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


def parse(text: str, blobs: BlobReader) -> dict[str, Function]:
    """Every function of the program. Log lines may come before and after it."""
    start = MIL_START.search(text)
    parser = _Parser(text, start.start() if start else 0, blobs)
    functions = parser.program()
    if second := MIL_START.search(text, parser.position):
        parser.fail("a second program starts here; keep only one in the text", second.start())
    return functions


def _number(word: str, element: str) -> bool | int | float:
    if element == "bool":
        return bool(("false", "true", "0", "1").index(word) % 2)
    if "int" in element:
        return int(word)
    return float.fromhex(word) if "x" in word.lower() else float(word)


def _array(payload: Any, declared: Type) -> Array:
    shape, dtype, element = static_shape(declared), numpy_dtype(declared.element), declared.element
    # The values are either nested as the shape is, or in one list.
    words = [payload]
    for extent in shape:
        if not all(isinstance(row, list) and len(row) == extent for row in words):
            words = payload if isinstance(payload, list) else words
            break
        words = [word for row in words for word in row]
    if not shape and isinstance(payload, list):
        words = payload
    if len(words) != math.prod(shape) or not all(isinstance(word, str) for word in words):
        raise FormatError(f"the values do not have the shape {list(shape)}")
    try:
        with np.errstate(over="raise"):
            array = np.array([_number(word, element) for word in words], dtype).reshape(shape)
    except (ValueError, ArithmeticError):
        raise FormatError(f"not every value is of type {element}") from None
    if bits := NARROW_BITS.get(element):
        lowest = -(1 << (bits - 1)) if dtype.kind == "i" else 0
        if ((array < lowest) | (array >= lowest + (1 << bits))).any():
            raise FormatError(f"not every value is of type {element}")
    return array


def _defaults(attributes: dict[str, Literal]) -> dict[str, Default]:
    """The optional inputs, from a function's attributes."""
    values, flexible = (
        attributes.get(name, Literal([])).value
        for name in ("CoreML_InputDefaultValues", "FlexibleShapeInformation")
    )
    try:
        shapes = dict(dict(flexible).get("DefaultShapes", [])) if values else {}
        return {
            name: Default(_number(word, "fp32"), tuple(map(int, shapes.get(name, ()))))
            for name, word in values
        }
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise FormatError("the default values or shapes of the inputs are malformed") from None


class _Parser:
    def __init__(self, text: str, start: int, blobs: BlobReader) -> None:
        self._text = text
        self._blobs = blobs
        self._end = start
        self._nesting = 0
        self._line, self._counted = 1, 0
        self._token, self.position = "", start
        self._take()

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        position = self.position if position is None else position
        line = self._text.count("\n", 0, position) + 1
        column = position - self._text.rfind("\n", 0, position)
        raise FormatError(f"line {line}, column {column}: {message}") from None

    def _fail_expecting(self, what: str) -> NoReturn:
        self.fail(
            f"expected {what}, found {repr(self._token[:40]) if self._token else 'the end of the text'}"
        )

    def _take(self) -> str:
        taken, match = self._token, _TOKEN.match(self._text, self._end)
        assert match
        self._token, self.position, self._end = match[1], match.start(1), match.end()
        return taken

    def _accept(self, symbol: str) -> bool:
        return self._token == symbol and bool(self._take())

    def _expect(self, symbol: str) -> None:
        if not self._accept(symbol):
            self._fail_expecting(repr(symbol))

    def _word(self, what: str = "a name") -> str:
        if not self._sees_word():
            self._fail_expecting(what)
        return self._take()

    def _sees_word(self) -> bool:
        return self._token != "->" and (
            self._token[:1].isalnum() or self._token.startswith(("_", "-", "+", "."))
        )

    def _sees_string(self) -> bool:
        return len(self._token) > 1 and self._token[0] == '"'

    def _name(self) -> str:
        return self._string() if self._sees_string() else self._word()

    def _string(self) -> str:
        return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), self._take()[1:-1])

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._nesting += 1
        if self._nesting > _MAX_NESTING:
            self.fail(f"brackets may nest at most {_MAX_NESTING} deep")
        yield
        self._nesting -= 1

    def _list(self, opening: str, item: Callable[[], _T]) -> list[_T]:
        closing = _CLOSING.get(opening, ">")
        self._expect(opening)
        items = []
        with self._nested():
            while not self._accept(closing):
                items.append(item())
                if self._token != closing and not self._accept(","):
                    self._fail_expecting(f"',' or {closing!r}")
        return items

    def _bindings(self, opening: str, value: Callable[[], _T]) -> dict[str, _T]:
        bindings: dict[str, _T] = {}

        def binding() -> None:
            position, name = self.position, self._name()
            if name in bindings:
                self.fail(f"{name!r} is given twice", position)
            self._expect("=")
            bindings[name] = value()

        self._list(opening, binding)
        return bindings

    def _attributes(self) -> dict[str, Literal]:
        return self._bindings("[", lambda: self._literal(self._type())) if self._token == "[" else {}

    def program(self) -> dict[str, Function]:
        self._expect("program")
        self._list("(", self._word)
        self._attributes()
        self._expect("{")
        functions = {}
        while not self._accept("}"):
            self._expect("func")
            position, name = self.position, self._name()
            opset = re.fullmatch(r"(ios|coreml)(\d{1,3})", "".join(self._list("<", self._word)).lower())
            if not opset or name in functions:
                self.fail("a function needs a name of its own and an opset, as in main<ios17>", position)
            body, attributes = self._block(0)
            with self._located(position):
                defaults = _defaults(attributes)
            functions[name] = Function(int(opset[2]) + (0 if opset[1] == "ios" else 10), body, defaults)
            self._accept(";")
        return functions

    def _block(self, depth: int) -> tuple[Block, dict[str, Literal]]:
        with self._located():
            check_block_depth(depth)
        parameters = self._list("(", self._variable) if self._token == "(" else []
        attributes = self._attributes()
        self._expect("{")
        operations = []
        while not self._accept("}"):
            operations.append(self._operation(depth))
        self._expect("->")
        return Block(parameters, operations, self._list("(", self._name)), attributes

    def _operation(self, depth: int) -> Operation:
        self._line += self._text.count("\n", self._counted, self.position)
        self._counted = self.position
        line, results = self._line, []
        if not self._sees_call():
            results.append(self._variable())
            while self._accept(","):
                results.append(self._variable())
            self._expect("=")
        operation = Operation(self._word("an op"), self._bindings("(", self._argument), results, line=line)
        attributes = self._attributes()
        if operation.op.startswith("const"):
            attributes.pop("name", None)
            operation.arguments |= {name: [value] for name, value in attributes.items()}
        while operation.op in ("cond", "while_loop") and len(operation.blocks) < 2:
            if not self._accept(";"):
                self._accept(",")
            if self._sees_word():
                self._take()
            operation.blocks.append(self._block(depth + 1)[0])
        self._expect(";")
        return operation

    def _next_token(self) -> str:
        match = _TOKEN.match(self._text, self._end)
        return match[1] if match else ""

    def _sees_call(self) -> bool:
        return self._next_token() == "("

    def _sees_literal(self) -> bool:
        return self._sees_word() and self._next_token() in ("(", "<")

    def _variable(self) -> Variable:
        declared = self._type()
        return Variable(self._name(), declared)

    def _argument(self) -> list[str | Literal]:
        def one() -> str | Literal:
            return self._literal(self._type()) if self._sees_literal() else self._name()

        return self._list("(", one) if self._token == "(" else [one()]

    def _type(self) -> Type:
        position, word = self.position, self._word("a type")
        if word not in _CONTAINERS:
            if not has_dtype(word) and word != "string" and not word.startswith("fp8"):
                self.fail(f"expected a type, found {word[:40]!r}", position)
            return Type("tensor", word, ())
        parts = self._list("<", self._type_part)
        match word, parts:
            case "tensor", [Type("tensor", element, ()), tuple() | None as shape]:
                return Type("tensor", element, shape)
            case "state", [Type("tensor", element, shape)]:
                return Type("state", element, shape)
            case "tensor" | "state", _:
                self.fail(f"this {word} type is malformed", position)
        return Type(word)

    def _type_part(self) -> Type | tuple[int | None, ...] | int | None:
        if self._token != "[":
            return self._extent() if self._token in ("?", "*") or self._token.isdigit() else self._type()
        position = self.position
        variadic = self._next_token() == "*"
        shape = tuple(self._list("[", self._extent))
        if len(shape) > MAX_RANK or math.prod(extent or 1 for extent in shape) > _MAX_ELEMENTS:
            self.fail(f"a tensor may have at most {MAX_RANK} axes and 2^56 elements", position)
        return None if variadic else shape

    def _extent(self) -> int | None:
        if self._accept("?") or self._accept("*"):
            return None
        if not re.fullmatch(r"[0-9]{1,18}", self._token):
            self._fail_expecting("an extent")
        return int(self._take())

    @contextmanager
    def _located(self, position: int | None = None) -> Iterator[None]:
        try:
            yield
        except FormatError as error:
            self.fail(str(error), position)

    def _literal(self, declared: Type) -> Literal:
        position = self.position
        self._expect("(")
        with self._nested():
            blob = self._bindings("(", self._payload) if self._accept("BLOBFILE") else None
            payload = self._payload() if blob is None else None
        self._expect(")")
        try:
            with self._located(position):
                return Literal(self._value(declared, payload, blob), declared.element)
        except UnsupportedError as error:
            return Literal(error)

    def _value(self, declared: Type, payload: Any, blob: dict[str, Any] | None) -> Any:
        if blob is not None:
            match blob:
                case {"path": Literal(str(path)), "offset": Literal(np.ndarray(size=1) as offset, "uint64")}:
                    return self._blobs.read(path, offset.item(), declared)
            raise FormatError("BLOBFILE needs a string path and a uint64 offset")
        return (
            _array(payload, declared)
            if declared.kind == "tensor" and declared.element != "string"
            else payload
        )

    def _payload(self) -> Any:
        if self._token in _CLOSING:
            return self._list(self._token, self._payload)
        if self._sees_string():
            return self._string()
        return self._literal(self._type()) if self._sees_literal() else self._word("a value")
