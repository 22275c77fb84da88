"""Getting a job's variables through DeepSpeed's launcher, and not into Accelerate's file.

- DeepSpeed forwards to other hosts only the variables that start with PYTHON, and a few others. So
  each process keeps a copy of ours under such a name, and a worker that has only that unpacks it.
- `accelerate launch` appends its environment to .deepspeed_env, from where it would reach all later
  jobs. It leaves out a value with a space in it. So each of ours ends with one.
"""

import os

from registry._workers import state

FORWARDED = "PYTHON_PATCH_REGISTRY"  # also named in sitecustomize.py and the .pth file
_OURS = (state.VARIABLE, state.SEARCH, state.PATH, state.SAID, *state.SWITCHES, *state.RECORDERS)


def receive() -> None:
    """Bring back the variables that a launcher has dropped."""
    # Whoever has unset the state alone, and left the rest, wants a process without patches.
    is_dropped = state.VARIABLE not in os.environ and state.SEARCH not in os.environ
    if is_dropped and os.environ.get(FORWARDED):
        os.environ.update(state.unpack(FORWARDED, os.environ))


def pass_on() -> None:
    """Prepare this process's environment for any launcher that it may be, or start."""
    ours = {name: state.read(name) for name in os.environ if name.startswith(_OURS)}
    for name, value in (ours | state.pack(FORWARDED, ours)).items():
        os.environ[name] = f"{value} "
