"""Many scenarios in one launch: starting two ranks costs far more than running one of them."""

import json
import os
import sys
import traceback
from pathlib import Path
from unittest import mock

from tests.support import launch, npu, standins

ROOT = Path(__file__).parents[2]


def serve(*scenarios):
    """On each rank: run the functions, and write down what each returned or raised."""
    import torch.distributed as dist
    from accelerate.state import AcceleratorState

    import registry
    from tests.support import cpu_mesh

    if not npu.AVAILABLE:
        cpu_mesh.install()
    results = {}
    for scenario in scenarios:
        with mock.patch.dict(os.environ):  # Accelerate keeps some settings there
            try:
                results[scenario.__name__] = {"value": scenario()}
            except Exception:
                traceback.print_exc()  # the other rank may now wait for this one until the timeout
                results[scenario.__name__] = {"error": traceback.format_exc()}
            registry.revert()
        AcceleratorState._reset_state(reset_partial_state=True)
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


def collect(script, folder, *paths):
    """Run a script that calls `serve` on two ranks. Returns a look-up of its results.

    The ranks are emulated NPUs, or CPUs where torch is too old for those.
    """
    environment = npu.environment if npu.AVAILABLE else standins.environment
    launch.torchrun(script, folder, env=environment(ROOT, *paths), timeout=200)

    def result(name, rank=0):
        outcome = json.loads((folder / f"{rank}.json").read_text())[name]
        assert "error" not in outcome, outcome["error"]
        return outcome["value"]

    return result
