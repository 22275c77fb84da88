"""Launchers that pass on only part of the environment, or save it.

DeepSpeed and Ray are stand-ins.
"""

import json
import os
import sys
from importlib.util import find_spec

import pytest

from registry._workers import state

PYTHON = sys.executable
SHOW = "import up; print(up.f(), up.g())"

# What DeepSpeed's launcher does with pdsh: it exports some variables, and those of .deepspeed_env,
# in a command for a shell that has no others.
DEEPSPEED = """
    import os, pathlib, re, shlex, subprocess, sys
    exports = {k: v for k, v in os.environ.items() if k.startswith(("PYTHON", "MLFLOW", "NCCL"))}
    file = pathlib.Path(".deepspeed_env")
    lines = file.read_text().splitlines() if file.exists() else []
    exports.update(line.split("=", 1) for line in lines)
    script = ""
    for name, value in exports.items():
        value = value.strip()
        value = f'"{value}"' if re.search(r"[^\\w@%+=:,./-]", value) else value
        script += f"export {name}={value}; "
    script += shlex.join([sys.executable, *sys.argv[1:]])
    sys.exit(subprocess.run(["/bin/sh", "-c", script], env={}).returncode)
"""
# The workers of a running cluster get nothing but the job's `env_vars`.
RAY = """
    import json, os, subprocess, sys
    def init(address=None, *, job_config=None, runtime_env=None):
        global job
        job = runtime_env or getattr(job_config, "runtime_env", {})
        submitted = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
        submitted = submitted.get("runtime_env", {}).get("env_vars", {})
        if submitted.keys() & job.get("env_vars", {}).keys():
            raise ValueError("Failed to merge the Job's runtime env")
        job = {**job, "env_vars": submitted | job.get("env_vars", {})}
    def task(code):
        subprocess.run([sys.executable, "-c", code], env=job["env_vars"], check=True)
"""


def run(job, *command, profile="train", flags=(), **keywords):
    arguments = ("-m", "conf/patches.yaml", "-p", profile, *flags)
    env = {"PATCH_REGISTRY_DEVICE": "cpu"} | keywords.pop("env", {})
    return job.cli("run", *arguments, "--", *command, env=env, **keywords)


@pytest.mark.parametrize("own_path", [False, True])
def test_deepspeeds_ranks_are_patched_and_audited(job, own_path):
    job.write("deepspeed.py", DEEPSPEED)
    if own_path:
        job.write(".deepspeed_env", "PYTHONPATH=elsewhere\n")
    result = run(job, PYTHON, "deepspeed.py", "-c", SHOW, flags=["--audit", "--json"])
    assert result.stderr == "patched(f) g\n"
    assert json.loads(result.stdout)["targets"][0]["calls"] == 1


def test_deepspeeds_ranks_leave_out_what_is_disabled(job):
    job.write("deepspeed.py", DEEPSPEED)
    code = f"import registry; registry.apply('train', manifest='conf/patches.yaml'); {SHOW}"
    result = run(job, PYTHON, "deepspeed.py", "-c", code, flags=["--disable", "fix,more"])
    assert result.stdout == "f g\n", result.stderr


@pytest.mark.skipif(not find_spec("accelerate"), reason="needs accelerate")
def test_accelerate_saves_nothing_of_ours_for_later_jobs(job):
    job.write("deepspeed.py", DEEPSPEED)
    save = """if True:
        import os
        from accelerate.utils.environment import convert_dict_to_env_variables as lines
        ours = {k: v for k, v in os.environ.items() if k == "PYTHONPATH" or "PATCH_REGISTRY" in k}
        open(".deepspeed_env", "a").writelines(lines(ours))
    """
    assert run(job, PYTHON, "-c", save, flags=["--audit", "--disable", "more"]).returncode == 0
    names = [line.split("=")[0] for line in (job.root / ".deepspeed_env").read_text().splitlines()]
    assert sorted(names) == ["PATCH_REGISTRY_DEVICE", "PYTHONPATH"]  # the first is the user's own
    assert job.run(PYTHON, "deepspeed.py", "-c", SHOW).stdout == "f g\n"
    assert run(job, PYTHON, "deepspeed.py", "-c", SHOW, profile="more").stdout == "f new\n"


def test_the_environment_of_a_run_that_has_ended_does_not_patch_in_silence(job):
    save = "import json, os; print(json.dumps({**os.environ}))"
    saved = json.loads(run(job, PYTHON, "-c", save).stdout)
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {SHOW!r}])"
    later = job.run(PYTHON, "-c", child, env=saved | {"PYTHONWARNINGS": "ignore"})
    assert later.stdout == "patched(f) g\n"
    (line,) = later.stderr.splitlines()
    assert "(train)" in line and "has ended" in line

    unset = job.run("env", "-u", "PATCH_REGISTRY_STATE", PYTHON, "-c", SHOW, env=saved)
    assert (unset.stdout, unset.stderr) == ("f g\n", "")


def test_the_first_rank_on_another_host_says_where_its_patches_come_from(job):
    variables = state.to_variables([], state.Run("head-node", os.getpid(), "noon"))
    assert "started at noon on head-node" in job.run(PYTHON, "-c", "", env=variables).stderr
    assert job.run(PYTHON, "-c", "", env=variables | {"RANK": "1"}).stderr == ""


def test_a_ray_jobs_workers_are_patched_and_its_own_runtime_env_is_kept(job):
    job.modules(ray=RAY)
    job.write(
        "driver.py",
        """
        import copy, json, os, ray, registry, types
        task = "import os, up; print(up.f(), os.environ.get('MINE'), flush=True)"
        mine = {"env_vars": {"MINE": "kept"}, "working_dir": "."}
        before = copy.deepcopy(mine)
        config = types.SimpleNamespace(runtime_env=mine)
        for given in ({"runtime_env": mine}, {"job_config": config}):
            ray.init("auto", **given)
            ray.task(task)
            assert (ray.job["working_dir"], mine) == (".", before)
        ray.init()
        ray.task(task)
        submitted = {"runtime_env": {"env_vars": registry.worker_env()}}
        os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps(submitted)
        ray.init()
        ray.task(task)
        """,
    )
    result = run(job, PYTHON, "driver.py", flags=["--audit", "--json"])
    assert result.stderr.splitlines() == ["patched(f) kept"] * 2 + ["patched(f) None"] * 2
    assert [row["calls"] for row in json.loads(result.stdout)["targets"]] == [4]


def test_a_patch_on_ray_itself_lies_beside_that(job):
    job.modules(ray=RAY + "    LIMIT = 1")
    job.targets("ray.LIMIT: {value: 2}", "math.pi: {value: 3}")
    driver = "import ray; ray.init(); ray.task(f'import math; print({ray.LIMIT}, math.pi)')"
    assert job.cli("run", "--", PYTHON, "-c", driver).stdout == "2 3\n"


def test_a_worker_that_got_worker_env_counts_in_the_audit(job):
    """Also if only the worker applies any patch."""
    worker = f"import registry; registry.apply('train', manifest='conf/patches.yaml'); {SHOW}"
    driver = (
        "import registry, subprocess, sys; registry.revert(); "
        f"subprocess.run([sys.executable, '-c', {worker!r}], env=registry.worker_env())"
    )
    result = job.cli("run", "--audit", "--json", "--", PYTHON, "-c", driver)
    assert [row["calls"] for row in json.loads(result.stdout)["targets"]] == [1], result.stderr
