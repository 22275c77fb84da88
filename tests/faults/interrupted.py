"""Interrupts one step at each of its moments in turn, and prints how many there were."""

import gc
import itertools
import sys

import fixes  # noqa: F401
import up
import user

import registry

step = sys.argv[1]
action = {"apply": registry.apply, "revert": registry.revert}.get(step, lambda: __import__("late"))
for path in ("up.f", "up.C.m", "late.h"):
    registry.register_patch(path, "fixes.plus", wrap=True)
registry.apply().revert()
finders = list(sys.meta_path)
sys.unraisablehook = lambda _: None


def interrupt(frame, event, _):
    """CPython runs signal handlers as a C function returns. Its own importlib is not our affair."""
    global left
    is_ours = frame.f_globals["__name__"].startswith("registry")
    if event == "c_return" and is_ours and (left := left - 1) == 0:
        raise KeyboardInterrupt


for moment in itertools.count(1):
    if step != "apply":
        registry.apply()
    left = moment
    try:
        sys.setprofile(interrupt)
        action()
    except KeyboardInterrupt:
        pass
    sys.setprofile(None)
    late = sys.modules.pop("late", None)
    assert up.f() == user.f() == up.C.m() == (late.h() if late else up.f()), moment
    registry.revert()
    assert (up.f(), user.f(), up.C.m(), sys.meta_path) == (0, 0, 0, finders), moment
    assert gc.isenabled(), moment
    if left > 0:
        print(moment)
        break
