"""Run scenarios in a new process, on the stand-ins for apex and MindSpeed."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
APEX = Path(__file__).parent / "standin_apex"
MINDSPEED = Path(__file__).parent / "standin_mindspeed"
MINDSPEED_0_16 = Path(__file__).parent / "standin_mindspeed_0_16"  # goes before MINDSPEED
MINDSPEED_LLM = Path(__file__).parent / "standin_mindspeed_llm"  # so does this


def environment(*paths):
    """Variables to add to the process's own. It claims an NPU, but computes on the CPU."""
    entries = [*paths, ROOT, os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(str(entry) for entry in entries if entry),
        "PATCH_REGISTRY_DEVICE": "npu",
        "OMP_NUM_THREADS": "1",
    }


def observe(script, folder, *args, env):
    """Run `script FOLDER ARGS` in a new process, and return the `seen.json` it leaves there."""
    command = [sys.executable, *map(str, (script, folder, *args))]
    done = subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads((folder / "seen.json").read_text())


def raised(function, *args, **kwargs):
    """What the call raises, as the last line of a traceback has it; None if it returns."""
    try:
        function(*args, **kwargs)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def states(report):
    """The state of each patch in a report, by id."""
    return {patch["id"]: patch["state"] for patch in report.to_dict()["patches"]}
