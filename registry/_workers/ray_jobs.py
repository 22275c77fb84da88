"""Giving a Ray job's workers the patches that its driver was started with.

Those of a cluster that is running already inherit nothing from the driver, and get only the job's
`runtime_env`. So `ray.init` is wrapped to add to that. Ray's own RAY_RUNTIME_ENV_HOOK will not do:
Ray skips it under `uv run` and for `ray://`, and lets it replace the `runtime_env` of a JobConfig.
"""

import functools
import json
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from registry._workers import state


def watch() -> None:
    """No patch does this, as it would be listed, counted and bisected among the user's own."""
    if "ray" in sys.modules:
        _wrap_init(sys.modules["ray"])
    else:
        sys.meta_path.insert(0, _RayFinder())


class _RayFinder:
    """Lets the finders behind it find Ray, and wraps `init` once the package has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "ray":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            find = getattr(finder, "find_spec", None)
            spec: ModuleSpec | None = find(name, path, target) if find else None
            if spec is not None:
                if spec.origin:  # a folder that happens to be called `ray` has none
                    _wrap_after_running(spec.loader)
                return spec
        return None


def _wrap_after_running(loader: Any) -> None:
    run = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        run(module)
        _wrap_init(module)

    loader.exec_module = exec_module


def _wrap_init(ray: Any) -> None:
    init: Callable[..., Any] | None = vars(ray).get("init")
    if init is None:  # somebody's own module of that name
        return

    @functools.wraps(init)
    def init_with_patches(*args: Any, **kwargs: Any) -> Any:
        of_job_config = getattr(kwargs.get("job_config"), "runtime_env", None)
        kwargs["runtime_env"] = _with_patches(kwargs.get("runtime_env") or of_job_config or {})
        return init(*args, **kwargs)

    ray.init = init_with_patches


def _with_patches(runtime_env: Any) -> dict[str, Any]:
    """The user's own variables win, so a program that passes worker_env() gets what it passed."""
    from registry._workers.environment import for_workers

    ours = for_workers(state.from_variables(os.environ))
    theirs = runtime_env.get("env_vars") or {}
    variables = ours | theirs
    if "PYTHONPATH" in ours and "PYTHONPATH" in theirs:
        variables["PYTHONPATH"] = os.pathsep.join([theirs["PYTHONPATH"], ours["PYTHONPATH"]])
    # Ray refuses a variable that `ray job submit` has given to the job already.
    for name in _submitted_variables():
        if name not in theirs:
            variables.pop(name, None)
    return {**runtime_env, "env_vars": variables}


def _submitted_variables() -> dict[str, str]:
    job_config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    return (job_config.get("runtime_env") or {}).get("env_vars") or {}
