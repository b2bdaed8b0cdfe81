"""Telling two versions of a plug-in apart.

A fingerprint covers the compiled code of a class or function, with the user's own functions, classes and constants that
it names. Comments, and the rest of its file, do not count: a script may define a method and change how it calls
`train`. Libraries count by name only, and files that the code reads not at all.
"""

import dis
import sys
from collections.abc import Iterator
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from stabletrain.utils.files import digest

_PLAIN = (bool, int, float, complex, str, bytes, PurePath, type(None), type(...))
_FIRST_SEEN: dict[int, tuple[Any, list[Any]]] = {}  # by id. A list or a tensor may be filled as the code runs


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, CodeType) else ()


class _Walk:
    def __init__(self, home: str) -> None:
        self.home, self.seen = home.partition(".")[0], set[int]()
        self.is_library = True  # so far

    def _is_users(self, module: str | None, file: str | None = None) -> bool:
        package = (module or "").partition(".")[0]
        if package == "stabletrain" or package in sys.stdlib_module_names:
            return False
        file = file or getattr(sys.modules.get(package), "__file__", None) or ""
        return package == self.home or not {"site-packages", "dist-packages"} & set(PurePath(file).parts)

    def _imported(self, code: CodeType) -> Iterator[str]:
        """The user's modules that it imports only when it is called. Their whole text counts."""
        for name in (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"):
            spec = find_spec(package) if (package := name.partition(".")[0]) else None
            if spec and spec.has_location and spec.origin and self._is_users(package, spec.origin):
                file = Path(spec.origin)
                files = sorted(file.parent.rglob("*.py")) if spec.submodule_search_locations else [file]
                yield from (one.read_bytes().hex() for one in files)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        codes = list(_codes(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        for code in codes:
            constants = [one for one in code.co_consts if not isinstance(one, CodeType) and one != function.__doc__]
            yield from (code.co_code.hex(), code.co_names, *self._imported(code), *self.of(tuple(constants)))
        yield from self.of((function.__defaults__, *(function.__kwdefaults__ or {}).items()))
        yield from self.of(tuple(cell.cell_contents for cell in function.__closure__ or ()))
        yield from self._named(function.__globals__, names, set())

    def _named(self, scope: dict[str, Any], names: list[str], entered: set[str]) -> Iterator[Any]:
        for value in (scope[name] for name in names if name in scope and not name.startswith("__")):
            if not isinstance(value, ModuleType):
                yield from self.of(value)
            elif self._is_users(value.__name__) and value.__name__ not in entered:
                yield from self._named(vars(value), names, entered | {value.__name__})

    def _class(self, kind: type) -> Iterator[Any]:
        for name, member in vars(kind).items():
            inner = getattr(member, "__func__", None) or getattr(member, "fget", member)
            inner = member.func if isinstance(member, cached_property) else inner
            if isinstance(inner, FunctionType) or not name.startswith(("__", "_abc_")):
                yield from (name, *self.of(inner))
        yield from self.of(kind.__bases__)

    def _contents(self, value: Any) -> Iterator[Any]:
        if isinstance(value, dict | list):
            yield from self.of(tuple(value.items() if isinstance(value, dict) else value))
        elif hasattr(value, "tolist"):
            yield digest(repr(value.tolist()))
        elif self._is_users(type(value).__module__):
            own = {name: one for name, one in getattr(value, "__dict__", {}).items() if isinstance(one, _PLAIN)}
            yield from self.of(tuple(one for one in own.items() if one[0] != "training"))

    def of(self, value: Any) -> Iterator[Any]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, tuple):
            yield [list(self.of(one)) for one in value]
        elif isinstance(value, set | frozenset):
            yield sorted(repr(one) for one in value if isinstance(one, _PLAIN))
        elif isinstance(value, partial):
            yield from self.of((value.func, value.args, *value.keywords.items()))
        elif isinstance(value, MethodType):
            yield from self.of((value.__func__, value.__self__))
        elif id(value) in self.seen:
            return
        elif isinstance(value, type | FunctionType):
            self.seen.add(id(value))
            module = value.__module__ if isinstance(value, type) else value.__globals__.get("__name__")
            if self._is_users(module):
                self.is_library = False
                yield from self._class(value) if isinstance(value, type) else self._function(value)
            else:
                yield from (value.__name__, *self.of(getattr(value, "__wrapped__", None)))
        else:
            self.seen.add(id(value))
            yield from self.of((type(value), getattr(value, "__dict__", {}).get("__wrapped__")))
            if id(value) not in _FIRST_SEEN:
                _FIRST_SEEN[id(value)] = value, []  # first, since it may hold itself
                _FIRST_SEEN[id(value)][1].extend(_Walk(self.home)._contents(value))
            yield from _FIRST_SEEN[id(value)][1]


def code_fingerprint(thing: Any) -> str | None:
    """Of a class, a function or a callable object. None if it holds no code but stabletrain's and Python's."""
    walk = _Walk(getattr(thing, "__module__", None) or "")
    pieces = list(walk.of(thing))
    return None if walk.is_library else digest(pieces)
