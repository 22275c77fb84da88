"""Starts patch-registry in a worker. Any Python may run this file, so it uses no new syntax."""

import os
import sys


def _run_the_shadowed_one():
    # type: () -> None
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if str(error).replace("'", "") != "No module named " + __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _start():
    # type: () -> None
    try:
        from registry._tools.startup import boot
    except (ImportError, SyntaxError) as error:
        words = ["patch-registry is not installed for", sys.executable, "or another `registry`"]
        words += ["hides it (" + str(error) + "), so this process runs without patches.\n"]
        sys.stderr.write(" ".join(words))
    else:
        boot()


try:
    _run_the_shadowed_one()
finally:
    if os.environ.get("PATCH_REGISTRY_STATE", os.environ.get("PYTHON_PATCH_REGISTRY")):
        _start()
