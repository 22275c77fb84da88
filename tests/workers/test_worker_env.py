import os
import shlex
import sys
from argparse import Namespace

import pytest

import registry
from registry._workers.state import from_variables

SHOW = "import up; print(up.f(), up.g())"


def test_worker_gets_profiles_and_the_options_that_they_read(job):
    options = Namespace(tag="x", token="secret", model=object())
    registry.apply("train", manifest="conf/patches.yaml", options=options)
    variables = registry.worker_env()
    (job.root / "conf/patches.yaml").unlink()
    assert job.python(SHOW, env=variables) == "x(f) g"
    assert from_variables(variables)[0].options == {"tag": "x"}
    registry.revert()
    assert registry.worker_env() == {}


def test_each_host_decides_for_itself(job, monkeypatch):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "npu")
    assert registry.apply("more", manifest="conf/patches.yaml").report["more"].state == "skipped"
    assert job.python(SHOW, env=registry.worker_env() | {"PATCH_REGISTRY_DEVICE": "cpu"}) == "f new"


def test_registered_patches_travel_by_name_or_are_named(job):
    job.modules(mine="def loud(original): return lambda: original().upper() + '!'")
    import mine

    registry.register_patch("up.f", mine.loud, wrap=True)
    registry.register_patch("up.g", lambda: "local")
    registry.apply()
    with pytest.warns(registry.PatchWarning, match=r"will not get: patch 'up.g' \(.*\.py:\d+\)\."):
        variables = registry.worker_env()
    again = "import mine, registry as r; r.register_patch('up.f', mine.loud, wrap=True); r.apply()"
    assert job.python(f"{again}; {SHOW}", env=variables) == "F! g"


def test_request_too_large_for_one_variable(job):
    text = os.urandom(200_000).hex()
    job.targets(f"up.f: {{value: {{1: '{text}'}}}}")
    registry.apply()
    assert job.python("import up; print(up.f[1])", env=registry.worker_env()) == text


def test_damaged_variable_stops_the_worker(job):
    registry.apply("train", manifest="conf/patches.yaml")
    variables = registry.worker_env()
    variables["PATCH_REGISTRY_STATE"] = variables["PATCH_REGISTRY_STATE"][:40]
    result = job.run(sys.executable, "-c", SHOW, env=variables)
    assert (result.returncode, result.stdout) == (1, "")
    assert "PATCH_REGISTRY_STATE is damaged" in result.stderr


def test_worker_keeps_its_own_pythonpath_and_gets_the_drivers_too(job, monkeypatch):
    """Ray puts each variable of `env_vars` in the place of the worker's."""
    job.write("drivers/of_driver.py")
    job.write("workers/of_worker.py")
    monkeypatch.setenv("PYTHONPATH", str(job.root / "drivers"))
    registry.apply("train", manifest="conf/patches.yaml")
    variables = {"PYTHONPATH": str(job.root / "workers")} | registry.worker_env()
    assert job.python(f"import of_driver, of_worker; {SHOW}", env=variables) == "patched(f) g"


def test_variables_alone_serve_in_a_fresh_shell(job):
    """ssh passes on no environment, so the variables go into the command."""
    registry.apply("train", manifest="conf/patches.yaml")
    settings = [f"{name}={value}" for name, value in registry.worker_env().items()]
    remote = shlex.join(["env", *settings, sys.executable, "-c", SHOW])
    assert job.run("env", "-i", "/bin/sh", "-c", remote).stdout == "patched(f) g\n"


def test_request_too_large_for_the_environment(job, monkeypatch):
    job.targets(f"up.f: {{value: '{os.urandom(100_000).hex()}'}}")
    registry.apply()
    monkeypatch.setattr(os, "sysconf", lambda name: 2**17)
    with pytest.raises(registry.PatchError, match="Move large `value`s"):
        registry.worker_env()
