"""Watching the main script, which no loader compiles.

Python sets up `__main__` as ever and begins to run it. Before the first line, a profile function
runs the rewritten script in the same globals, and then ends the process.
"""

import runpy
import sys
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from registry._tools.watch.rewriting import compile_plain, compile_watched


def watch_main() -> None:
    # Multiprocessing runs the script again with runpy, in each process that it spawns.
    vars(runpy)["compile"] = _compile_for_runpy
    is_interactive = sys.flags.inspect or sys.argv[0] in ("", "-")
    if not is_interactive and sys.getprofile() is None:
        sys.setprofile(_wait_for_main)


def _compile_for_runpy(source: bytes, filename: str, mode: str) -> Any:
    return compile_watched(source, filename) or compile(source, filename, mode)


def _wait_for_main(frame: FrameType, event: str, argument: object) -> None:
    if frame.f_globals.get("__name__") == "runpy":  # `python -m`, which asks a loader
        sys.setprofile(None)
    elif frame.f_back is None and frame.f_globals.get("__name__") == "__main__":
        sys.setprofile(None)
        if code := _rewritten(frame.f_code):
            _run(code, frame.f_globals)


def _rewritten(plain: CodeType) -> CodeType | None:
    source: str | bytes
    if sys.argv[0] == "-c":
        source = sys.orig_argv[-len(sys.argv)]
    elif Path(plain.co_filename).is_file():
        source = Path(plain.co_filename).read_bytes()
    else:
        return None
    code = compile_watched(source, plain.co_filename)
    return code if code and compile_plain(source, plain.co_filename) == plain else None


def _run(code: CodeType, main_globals: dict[str, Any]) -> None:
    try:
        sys.call_tracing(exec, (code, main_globals))  # so that a profiler or a debugger works in it
    except BaseException as error:
        own = error.__traceback__ and error.__traceback__.tb_next
        excepthook = sys.excepthook

        def show_from_the_script_on(kind: Any, error: BaseException, whole: Any) -> None:
            sys.excepthook = excepthook
            excepthook(kind, error.with_traceback(own), own)

        sys.excepthook = show_from_the_script_on
        raise
    raise SystemExit
