"""The code object of a live function, compiled again from its edited source."""

import __future__

import ast
import hashlib
import inspect
import io
import keyword
import linecache
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import Any

from registry._source.edit.edits import Edit, EditError, FunctionText, edit_text
from registry._source.edit.matching import first_line

_InModule = Callable[[str], str]  # puts a function's text into that of a module

_FUTURES = __future__.annotations.compiler_flag  # the only one that still changes anything
_GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR

_BLOCK = re.compile(
    r"([ \t]*)(?:class\s+(\w+)\s*[(:]"
    r"|(if|elif|else|try|except|finally|with|for|while|match|case)\b|def\s|async\s|class\s)"
)
# A definition is matched only to pass over the imports inside it.
_IMPORT_OR_DEFINITION = re.compile(
    r"\n(?:[ \t]*(?:from \S+ )?import (\([^)]*|[^#\n]*)|(?:def|class) .*(?:\n+[ \t)#].*)*)"
)

# The real file and the module's lines, for each code that an edit was made in or has made. When one
# of two edits is reverted the other is made again, and by then the file may have changed.
_texts: dict[tuple[str, CodeType], tuple[str, list[str]]] = {}
# For the results of `calling_first`: the code without those calls, and their names.
_without_calls: dict[tuple[str, CodeType], tuple[CodeType, list[str]]] = {}


def mangled_name(name: str, owner: str) -> str:
    """The global for a `using` name. A class would mangle one that began with two underscores."""
    return f"_using_{name}_{_digest(owner)}"


def edited(
    code: CodeType,
    module_globals: dict[str, Any],
    edits: Sequence[Edit],
    using: Mapping[str, str],
) -> CodeType:
    """The code with the edits made, ready to be a function's `__code__`. It may be edited again."""
    code, first_calls = _without_calls.get((code.co_filename, code), (code, []))
    path, lines = _texts.get((code.co_filename, code)) or _read(code, module_globals)
    function, in_module = _locate(code, path, lines)
    _texts[code.co_filename, code] = path, lines
    text = function.edited(edits, using)
    new_lines = [*lines[: function.line - 1], *io.StringIO(text), *lines[function.end :]]
    # The angle brackets keep `linecache`, should it be cleared, from asking the module's loader
    # for the text. It would get the unedited one, and TorchScript would compile that.
    digest = _digest(f"{code.co_filename}:{function.line}:{text}")
    filename = f"<edited {digest} {path}>"
    new = _successor(code, in_module(text), filename)
    _texts[filename, new] = path, new_lines
    linecache.cache[filename] = 0, None, new_lines, filename  # with no time, it is never stale
    if "__name__" in module_globals:
        inspect.modulesbyfile[os.path.abspath(filename)] = module_globals["__name__"]
    return calling_first(new, first_calls) if first_calls else new


def calling_first(code: CodeType, names: list[str]) -> CodeType:
    """Edited code that begins with a call of each of these globals. Its text does not show them."""
    code, earlier = _without_calls.get((code.co_filename, code), (code, []))
    function, in_module = _locate(code, *_texts[code.co_filename, code])
    new = _compile(in_module(function.text), code.co_filename, code, [*earlier, *names])
    assert new is not None  # it was found without the calls
    _without_calls[new.co_filename, new] = code, [*earlier, *names]
    return new


def rehearsed(
    module_text: str, line: int, name: str, edits: Sequence[Edit], using: Mapping[str, str]
) -> str:
    """As `edit_text`, but it also refuses what `edited` would refuse in the running function."""
    text = edit_text(module_text, line, edits, using)
    namesake = compile("", "", "exec", dont_inherit=True).replace(co_name=name, co_firstlineno=line)
    with suppress(SyntaxError):  # the module is not for this Python, which is no fault of the edit
        if old := _compile(module_text, "<upstream>", namesake):
            _successor(old, text, "<edited>")
    return text


def _successor(old: CodeType, module_text: str, filename: str) -> CodeType:
    try:
        new = _compile(module_text, filename, old)
    except SyntaxError as error:
        raise EditError(
            f"The edited function does not compile: {error.msg}. Change `with`."
        ) from None
    assert new is not None  # only the body has changed
    _refuse_misfit(old, new)
    return new


def _read(code: CodeType, module_globals: dict[str, Any]) -> tuple[str, list[str]]:
    path = code.co_filename
    if code.co_name == "<lambda>":
        raise EditError("It is a lambda, and only a `def` can be edited. Replace or wrap it.")
    if path.startswith("<frozen "):
        path = module_globals.get("__file__", path)
    linecache.checkcache(path)
    if lines := linecache.getlines(path, module_globals):
        return path, lines
    raise EditError(f"{code.co_name}() has no source in {path}. Replace or wrap it.")


def _locate(code: CodeType, path: str, lines: list[str]) -> tuple[FunctionText, _InModule]:
    """The function's text, and surroundings in which it compiles to `code`."""
    with suppress(EditError, SyntaxError):
        function = FunctionText(lines, code.co_firstlineno)
        for in_module in _surroundings(lines, function):
            if _compile(in_module(function.text), path, code) == code:
                return function, in_module
    raise EditError(
        f"{path}:{code.co_firstlineno} does not compile to the {code.co_name}() that is running."
        " If the file changed since it was imported, start the program again. If an import hook"
        " or a decorator rewrote the function, replace or wrap it. If neither, delete the file's"
        " stale `.pyc` in `__pycache__`."
    )


def _surroundings(lines: list[str], function: FunctionText) -> Iterator[_InModule]:
    """First a sketch of the function's module, which is quick to compile; then the module."""
    headers = _headers(lines, function.line)
    if headers is not None:
        before = "".join(headers) + "\n" * (function.line - 1 - len(headers))
        # CPython compiles `name.method()` differently if the module imports `name`.
        imported = _imported(tuple(lines))
        yield lambda text: "".join(
            [before, text, *(f"import {name}\n" for name in imported if f"{name}." in text)]
        )
    yield lambda text: "".join([*lines[: function.line - 1], text, *lines[function.end :]])


def _headers(lines: list[str], line: int) -> list[str] | None:
    """A line for each block around a function; None if one may have variables that it can see."""
    headers: list[str] = []
    indent = re.split(r"\S", lines[line - 1], maxsplit=1)[0]
    for at in reversed(range(line - 1)):
        if not indent:
            break
        if not lines[at].startswith(indent) and (block := _BLOCK.match(lines[at])):
            between = "".join(lines[at : line - 1])
            may_be_in_string = between.count('"""') % 2 or between.count("'''") % 2
            indent, class_name, statement = block.groups()
            if may_be_in_string or not (class_name or statement):
                return None
            headers.insert(
                0, f"{indent}class {class_name}:\n" if class_name else f"{indent}if _:\n"
            )
    return None if indent else headers


@lru_cache(maxsize=64)
def _imported(lines: tuple[str, ...]) -> set[str]:
    """The names that a module seems to import outside its functions and classes."""
    clauses = "\n,".join(_IMPORT_OR_DEFINITION.findall("".join(["\n", *lines])))
    names = re.findall(r"[,(]\s*(?:[\w.]+ as )?(\w+)", "," + re.sub("#.*", "", clauses))
    return {name for name in names if name.isidentifier() and not keyword.iskeyword(name)}


def _compile(
    text: str, filename: str, old: CodeType, first_calls: Sequence[str] = ()
) -> CodeType | None:
    """Compile a module without running it, and pick the function that stands where `old` did."""

    def pick(module: str | ast.Module) -> CodeType | None:
        futures = old.co_flags & _FUTURES
        for code in codes_in(compile(module, filename, "exec", futures, dont_inherit=True)):
            if (code.co_name, code.co_firstlineno) == (old.co_name, old.co_firstlineno):
                # `types.coroutine` sets this flag after the function is compiled.
                flags = code.co_flags | old.co_flags & inspect.CO_ITERABLE_COROUTINE
                return code.replace(co_flags=flags)
        return None

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # upstream's were given when it was imported
        new = pick(text)
        lacks_cells = new and set(old.co_freevars) - set(new.co_freevars)
        if not (lacks_cells or first_calls):
            return new
        module = ast.parse(text)
        function = _function_at(module, old.co_firstlineno)
        if lacks_cells:
            # A function's closure is fixed, so its code must name every cell, if only at its end.
            function.body += _statements(["return", *old.co_freevars], function.end_lineno)
        start = 0 if ast.get_docstring(function) is None else 1
        function.body[start:start] = _statements([f"{n}()" for n in first_calls], function.lineno)
        return pick(module)


def codes_in(outer: CodeType) -> list[CodeType]:
    """This code and all that is nested in it, the outermost first."""
    codes = [outer]
    for code in codes:  # which grows meanwhile
        codes += (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return codes


def _function_at(module: ast.Module, line: int) -> Any:
    functions = [
        n for n in ast.walk(module) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
    return next(function for function in functions if first_line(function) == line)


def _statements(texts: list[str], line: int) -> list[ast.stmt]:
    return ast.increment_lineno(ast.parse("; ".join(texts)), line - 1).body


def _refuse_misfit(old: CodeType, new: CodeType) -> None:
    gained = sorted(set(new.co_freevars) - set(old.co_freevars))
    if "__class__" in gained:
        raise EditError(
            "The edit brings `super` or `__class__` into a method that had neither, which needs a"
            " new closure cell. Call the base class by name, as in `Base.method(self)`."
        )
    if gained:
        raise EditError(
            f"The edit uses {gained[0]!r} of the enclosing scope, which needs a new closure cell."
            " Edit the enclosing function, or give the value through `using`."
        )
    if lost := sorted(set(old.co_freevars) - set(new.co_freevars)):
        raise EditError(
            f"The edit binds {lost[0]!r}, which the function takes from the enclosing scope."
            " Use another name, or declare it `nonlocal`."
        )
    if (old.co_flags ^ new.co_flags) & _GENERATORS:
        raise EditError(
            "The edit changes whether the function is a generator, which Python 3.13 deprecates"
            " and its decorators would not notice. Replace or wrap the function."
        )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
