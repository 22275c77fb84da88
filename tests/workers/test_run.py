import os
import signal
import subprocess
import sys
import venv

import pytest

from tests.support.launch import HOST, free_port

PYTHON = sys.executable
SHOW = "import up; print(up.f())"


def run(job, *command, profile="train", flags=(), **keywords):
    arguments = ("-m", "conf/patches.yaml", "-p", profile, *flags)
    return job.cli("run", *arguments, "--", *command, **keywords)


def test_profile_and_options_reach_the_command_which_reads_no_manifest(job):
    code = f"import sys; {SHOW}; print({{'yaml', 'pydantic'}} & set(sys.modules))"
    assert run(job, PYTHON, "-c", code, flags=["-o", "tag=x"]).stdout == "x(f)\nset()\n"


def test_multiprocessing_and_subprocesses(job):
    job.modules(
        train=f"""
            import multiprocessing, subprocess, sys
            def work():
                {SHOW}
            if __name__ == "__main__":
                for method in ("spawn", "forkserver", "fork"):
                    process = multiprocessing.get_context(method).Process(target=work)
                    process.start()
                    process.join()
                subprocess.run([sys.executable, "-c", "{SHOW}"])
        """
    )
    result = run(job, PYTHON, "train.py")
    assert (result.stdout.split(), result.stderr) == (["patched(f)"] * 4, "")


@pytest.mark.parametrize("launcher", ["torchrun", "accelerate"])
def test_launchers_and_dataloader_workers(job, launcher):
    pytest.importorskip("accelerate")
    job.write("scripts/up.py", (job.root / "up.py").read_text())
    (job.root / "up.py").unlink()
    job.write(
        "scripts/train.py",
        """
        import os, pathlib, sys, up
        def collate(batch): return up.f()
        if __name__ == "__main__":
            rank, seen = os.environ.get("RANK", "0"), [up.f()]
            for method in sys.argv[1:] if rank == "0" else ():
                from torch.utils.data import DataLoader
                seen += DataLoader(
                    [0], num_workers=1, collate_fn=collate, multiprocessing_context=method
                )
            pathlib.Path(f"rank{rank}").write_text(" ".join(seen))
        """,
    )
    program = os.path.join(os.path.dirname(PYTHON), launcher)
    if launcher == "torchrun":
        meet = (f"--master-addr={HOST}", f"--master-port={free_port()}")
        command, expected = ["--nproc-per-node=2", *meet, "scripts/train.py", "fork", "spawn"], 4
    else:
        command, expected = ["launch", "--cpu", "--num_processes=1", "scripts/train.py"], 1
    result = run(job, program, *command)
    assert result.returncode == 0, result.stderr
    seen = " ".join(file.read_text() for file in job.root.glob("rank*"))
    assert seen.split() == ["patched(f)"] * expected


def test_shell_script_that_overwrites_pythonpath(job):
    assert run(job, "env", "PYTHONPATH=.", PYTHON, "-c", SHOW).stdout == "patched(f)\n"


def test_script_that_applies_the_same_profile_has_one_layer(job):
    code = f"import registry; registry.apply('train', manifest='conf/patches.yaml'); {SHOW}"
    assert run(job, PYTHON, "-c", code).stdout == "patched(f)\n"


def test_run_inside_run_adds_its_profile(job):
    inner = (PYTHON, "-m", "registry", "run", "-m", "conf/patches.yaml", "-p", "more", "--")
    code = "import up; print(up.f(), up.g())"
    result = run(job, *inner, PYTHON, "-c", code, env={"PATCH_REGISTRY_DEVICE": "cpu"})
    assert result.stdout == "patched(f) new\n"


@pytest.mark.parametrize("ending", ["", "raise ValueError"])
def test_existing_sitecustomize_still_runs(job, ending):
    job.write("site/sitecustomize.py", f"import builtins; builtins.MARK = 'theirs'\n{ending}")
    result = run(job, PYTHON, "-c", f"print(MARK); {SHOW}", env={"PYTHONPATH": "site"})
    assert result.stdout == "theirs\npatched(f)\n"


@pytest.mark.parametrize("flags", [[], ["--audit"]])
def test_exit_status_and_signals_pass_through(job, flags):
    assert run(job, "sh", "-c", "exit 7", flags=flags).returncode == 7
    command = [PYTHON, "-m", "registry", "run", "-m", "conf/patches.yaml", "-p", "train", *flags]
    sleeper = [PYTHON, "-c", "import time; print(flush=True); time.sleep(60)"]
    with subprocess.Popen([*command, "--", *sleeper], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM


def test_bad_manifest_stops_before_the_command(job):
    result = run(job, "touch", "started", profile="trian")
    assert (result.returncode, (job.root / "started").exists()) == (2, False)


def test_failing_patch_stops_the_child_even_if_it_swallows_the_error(job):
    code = "try:\n import up\nexcept BaseException:\n print('went on')"
    result = run(job, PYTHON, "-c", code, profile="broken")
    assert (result.returncode, result.stdout) == (1, "")
    assert "up has no 'missing'" in result.stderr


def test_python_without_the_package_says_so_in_one_line(job):
    venv.create(job.root / "bare")
    result = run(job, job.root / "bare/bin/python", "-c", SHOW)
    assert (result.returncode, result.stdout) == (0, "f\n")
    (line,) = result.stderr.splitlines()
    assert "patch-registry is not installed" in line


def test_nothing_happens_in_a_process_that_did_not_ask(job):
    assert job.python(f"import sys; {SHOW}; print('registry' in sys.modules)") == "f\nFalse"


def test_scripts_own_registry_module_is_not_hidden_in_silence(job):
    job.write("own/registry.py")
    job.write("own/train.py")
    assert "gives patch-registry in this process" in run(job, PYTHON, "own/train.py").stderr
    hidden = run(job, "env", "PYTHONPATH=own", PYTHON, "own/train.py").stderr
    assert "another `registry` hides it" in hidden
    assert "Traceback" not in hidden


def test_worker_whose_folder_was_deleted_is_patched(job):
    job.targets("math.pi: {value: 3}")
    script = f"mkdir gone && cd gone && rmdir ../gone && {PYTHON} -c 'import math; print(math.pi)'"
    assert job.cli("run", "--", "sh", "-c", script).stdout == "3\n"


def test_pytest_that_turns_warnings_into_errors(job):
    job.write("pytest.ini", "[pytest]\nfilterwarnings = error\n")
    job.write("test_it.py", "def test():\n    import up\n    assert up.f() == 'patched(f)'")
    result = run(job, PYTHON, "-m", "pytest", "-q")
    assert result.returncode == 0, result.stdout + result.stderr
