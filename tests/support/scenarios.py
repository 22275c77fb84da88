"""Many scenarios in one launch: starting two ranks costs far more than running one of them."""

import json
import sys
import traceback
from pathlib import Path

from tests.support import launch, npu

ROOT = Path(__file__).parents[2]


def serve(*scenarios):
    """On each rank: run the functions, and write down what each returned or raised."""
    import torch.distributed as dist
    from accelerate.state import AcceleratorState

    import registry

    results = {}
    for scenario in scenarios:
        try:
            results[scenario.__name__] = {"value": scenario()}
        except Exception:
            results[scenario.__name__] = {"error": traceback.format_exc()}
        registry.revert()
        AcceleratorState._reset_state(reset_partial_state=True)
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


def collect(script, folder, *paths):
    """Run a script that calls `serve` on two emulated NPUs. Returns a look-up of its results."""
    launch.torchrun(script, folder, env=npu.environment(ROOT, *paths))

    def result(name, rank=0):
        outcome = json.loads((folder / f"{rank}.json").read_text())[name]
        assert "error" not in outcome, outcome["error"]
        return outcome["value"]

    return result
