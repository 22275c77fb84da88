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

    import registry

    if not npu.AVAILABLE:
        from tests.support import cpu_mesh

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
        if state := sys.modules.get("accelerate.state"):
            state.AcceleratorState._reset_state(reset_partial_state=True)
    Path(sys.argv[1], f"{os.environ['RANK']}.json").write_text(json.dumps(results))
    if dist.is_initialized():
        dist.destroy_process_group()


def collect(script, folder, *paths, ranks=2, chip=None, cann=None, **variables):
    """Run a script that calls `serve`, with these further variables. Returns a look-up of results.

    The ranks are NPUs, as `npu.environment` gives them, or CPUs where there can be none.
    """
    if npu.AVAILABLE:
        environment = npu.environment(*paths, chip=chip, cann=cann)
    else:
        environment = standins.environment(*paths)
    environment |= variables
    if ranks == 1:
        launch.run(sys.executable, script, folder, env=environment | {"RANK": "0"}, timeout=200)
    else:
        launch.torchrun(script, folder, ranks=ranks, env=environment, timeout=200)

    def result(name, rank=0):
        outcome = json.loads((folder / f"{rank}.json").read_text())[name]
        assert "error" not in outcome, outcome["error"]
        return outcome["value"]

    return result
