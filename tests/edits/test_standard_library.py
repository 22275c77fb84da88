"""Edits that leave the result as it is, made in every function of some standard modules."""

import ast
import dis
import gc
import importlib.util
import inspect
import sys
from pathlib import Path
from types import CodeType, FunctionType

import pytest

from registry._source.edit.recompile import edited

USES = {
    "argparse": "p = ArgumentParser('p'); p.add_argument('-n', type=int, help='a number');"
    " result = p.format_help(), vars(p.parse_args(['-n3']))",
    "contextlib": "log = []; s = ExitStack(); s.callback(log.append, 1);"
    " s.enter_context(contextmanager(lambda: (yield log.append(2)))()); s.close(); result = log",
    "difflib": "result = list(ndiff(['one', 'two', 'three'], ['ore', 'tree', 'emu']))",
    "fractions": "result = str((Fraction('3/7') ** 2 + 1).limit_denominator(9))",
    "functools": "f = singledispatch(str); f.register(int, hex); result = f(17), f(1.5)",
    "textwrap": "result = fill(dedent('  some well-known words ' * 9), 17, max_lines=4)",
}


def private_copy(name, monkeypatch):
    spec = importlib.util.spec_from_file_location(
        f"copy_of_{name}", importlib.import_module(name).__file__
    )
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    return module


def meaning(code):
    """What code does, without the lines that it is written on. A `NOP` only marks a line."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "NOP"]
    values = [step.argval for step in steps if step.opcode in (*dis.hasconst, *dis.hasname)]
    values = [meaning(value) if isinstance(value, CodeType) else value for value in values]
    return getattr(code, "co_qualname", None), code.co_flags, code.co_freevars, values


@pytest.mark.parametrize("name", USES)
def test_every_function_takes_an_edit_and_works_as_before(name, monkeypatch):
    module = private_copy(name, monkeypatch)
    before, after = dict(vars(module)), dict(vars(module))
    exec(USES[name], before)
    bodies = {
        (node.decorator_list or [node])[0].lineno: node.body
        for node in ast.walk(ast.parse(Path(module.__file__).read_text(encoding="utf-8")))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    functions = [
        one
        for one in gc.get_referrers(vars(module))
        if type(one) is FunctionType and one.__code__.co_name != "<lambda>"
    ]
    assert len(functions) > 10
    for function in functions:
        old = function.__code__
        last = ast.unparse(bodies[old.co_firstlineno][-1])
        function.__code__ = edited(old, vars(module), [(last, last, "all")], {})
        assert inspect.getfile(function) != module.__file__
        assert meaning(function.__code__) == meaning(old)
        marked = [(last, f"note()\n{last}", "all")]
        function.__code__ = edited(old, vars(module), marked, {"note": "_noted"})
        assert "_noted" in function.__code__.co_names
    notes = []
    module._noted = lambda: notes.append(1)
    exec(USES[name], after)
    assert after["result"] == before["result"]
    assert notes
