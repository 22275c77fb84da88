"""The ranks of test_megatron_weights.py, which fine-tune and resume in each setting."""

import gc
import json
import sys
from copy import deepcopy
from importlib.metadata import version
from itertools import count
from pathlib import Path

import registry
from tests.support.standins import raised

# Of the fp32 gates' bucket, rank 1 owns the padding between them and no parameter.
RANKS = 4
SETTINGS = {
    "fp32 gates": {"chained": False, "dtypes": "mixed"},
    "fp32 gates, chain": {"chained": True, "dtypes": "mixed"},
    "fp32 gates, buckets": {"chained": False, "dtypes": "mixed", "bucket_size": 10},
    "fp32 gates, not distributed": {"chained": True, "dtypes": "mixed", "distributed": False},
    "whole offload, precision-aware": {
        "chained": False,
        "dtypes": "mixed",
        "offload": 1.0,
        "precision_aware": True,
    },
    "partial offload, precision-aware": {
        "chained": True,
        "dtypes": "mixed",
        "offload": 0.3,
        "precision_aware": True,
    },
    "no share offloaded, precision-aware": {
        "chained": False,
        "dtypes": "mixed",
        "offload": 0.0,
        "precision_aware": True,
    },
}
# From 0.21, Megatron refuses offload without use_precision_aware_optimizer.
SETTINGS_BEFORE_0_21 = {
    "whole offload": {"chained": False, "offload": 1.0},
    "partial offload": {"chained": True, "dtypes": "mixed", "offload": 0.3},
}
_checkpoints = count()


def new_job(**settings):
    # The checkpoint writer's process imports this file, and has no use for torch.
    from tests.support.megatron_on_cpu import Job

    return Job(**settings)


def new_folder():
    folder = Path(sys.argv[1], f"checkpoint-{next(_checkpoints)}")
    folder.mkdir(exist_ok=True)
    return folder


def fine_tunes(reload=True, **settings):
    """Whether a job that loads weights trains as the one that was built with them."""
    source, tuned = new_job(**settings), new_job(seed=1, **settings)
    tuned.module.load_state_dict(source.module.state_dict())
    if reload:
        tuned.optimizer.reload_model_params()
    return tuned.train([0]).weights().equal(source.train([0]).weights())


def trains_every_parameter(**settings):
    job = new_job(**settings)
    before = deepcopy(job.module.state_dict())
    after = job.train([0]).module.state_dict()
    return not any(before[name].equal(after[name]) for name in before)


def resumes(sharding, load_with=None, **settings):
    """Whether a job that loads a checkpoint goes on, bit for bit, as the one that saved it."""
    folder = new_folder()
    job = new_job(**settings).train(range(2))
    job.save(folder, sharding)
    fresh = new_job(seed=1, **(load_with or settings))
    fresh.optimizer.load_state_dict(fresh.read(folder, sharding))
    job.train([2, 3])
    fresh.train([2, 3])
    if load_with:  # its state is laid out in another way
        return fresh.weights().equal(job.weights())
    return fresh.bits() == job.bits()


def resumes_from_torch_files(**settings):
    """Megatron's `torch` format, in which the model is loaded before the optimizer."""
    file = str(new_folder() / "parameters.pt")
    job, fresh = new_job(**settings).train(range(2)), new_job(seed=1, **settings)
    job.optimizer.save_parameter_state(file)
    fresh.module.load_state_dict(job.module.state_dict())
    fresh.optimizer.load_state_dict(deepcopy(job.optimizer.state_dict()))
    fresh.optimizer.load_parameter_state(file)
    return fresh.train([2, 3]).bits() == job.train([2, 3]).bits()


def resumes_with_older_bucket_names():
    """Before 0.20, Megatron named a bucket by the dtypes of its parameters and gradients."""
    import torch

    folder = new_folder()
    job, fresh = new_job(chained=False).train(range(2)), new_job(chained=False, seed=1)
    job.save(folder, "dp_reshardable")
    state = fresh.read(folder, "dp_reshardable")
    (sizes,) = state["param_state"]["per_bucket_numel_unpadded"]
    (size,) = sizes.values()
    state["param_state"]["per_bucket_numel_unpadded"] = [{(torch.bfloat16, torch.float32): size}]
    metadata = {"distrib_optim_sharding_type": "dp_reshardable", "checkpoint_version": 3.0}
    fresh.optimizer.sharded_state_dict({}, is_loading=True, metadata=metadata)
    fresh.optimizer.load_state_dict(state)
    return fresh.train([2, 3]).bits() == job.train([2, 3]).bits()


def claims(settings):
    seen = {
        "fine-tunes": fine_tunes(**settings),
        "trains every parameter": trains_every_parameter(**settings),
        "dp_reshardable": resumes("dp_reshardable", **settings),
        "fully_reshardable": resumes("fully_reshardable", **settings),
    }
    if settings.get("distributed", True):
        seen["torch"] = resumes_from_torch_files(**settings)
    return seen


def saving_error(is_loading=False, **settings):
    """What building the state raises. It needs no other rank, so none is left waiting."""
    job = new_job(chained=False, **settings)
    if not is_loading:
        job.train([0])
    return raised(job.sharded_state, "dp_reshardable", is_loading=is_loading)


def faults(before_0_21):
    """What goes wrong with each of the three patches switched off in turn."""
    seen = {}
    with registry.apply("npu-megatron", disable=["megatron-fp32-params"]):
        seen["fp32 gates"] = saving_error(dtypes="mixed")
        seen["fp32 gates, not distributed"] = saving_error(dtypes="mixed", distributed=False)
        seen["fp32 offload"] = raised(
            new_job, chained=False, dtypes="fp32", offload=1.0, precision_aware=True
        )
    with registry.apply("npu-megatron", disable=["megatron-bucket-padding"]):
        seen["empty share"] = saving_error(dtypes="mixed")
        seen["buckets"] = resumes("fully_reshardable", chained=False, bucket_size=10)
    with registry.apply("npu-megatron", disable=["megatron-optimizer-offload"]):
        seen["fp32 model"] = fp32_model_fine_tunes()
        on_card = SETTINGS["no share offloaded, precision-aware"]
        seen["fp32 gates on the card"] = trains_every_parameter(**on_card)
        if before_0_21:
            seen["offloaded fine-tune"] = fine_tunes(chained=False, offload=1.0)
            seen["offloaded resume"] = saving_error(is_loading=True, offload=1.0)
    return seen


def fp32_model_fine_tunes():
    """Megatron's loader calls `reload_model_params` only in a bf16 or fp16 run."""
    settings = {"chained": False, "dtypes": "fp32", "offload": 1.0, "precision_aware": True}
    return fine_tunes(reload=False, **settings)


def run_rank(rank, folder):
    import torch
    from megatron.core import parallel_state
    from packaging.version import Version

    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", rank=rank, world_size=RANKS
    )
    parallel_state.initialize_model_parallel()

    before_0_21 = Version(version("megatron-core")) < Version("0.21")
    seen = {"faults": faults(before_0_21)}
    registry.apply("npu-megatron")
    settings = SETTINGS | SETTINGS_BEFORE_0_21 if before_0_21 else SETTINGS
    seen["claims"] = {name: claims(values) for name, values in settings.items()}
    seen["fp32 model"] = fp32_model_fine_tunes()
    seen["older names"] = resumes_with_older_bucket_names()
    seen["other layout"] = resumes(
        "fully_reshardable",
        load_with=SETTINGS["fp32 gates"],
        **SETTINGS["fp32 gates, buckets"],
    )

    Path(folder, f"rank-{rank}.json").write_text(json.dumps(seen))
    torch.distributed.destroy_process_group()


def main(folder):
    import torch

    from tests.support.megatron_on_cpu import allow_offload, redirect_cuda

    redirect_cuda()
    import mindspeed.megatron_adaptor  # noqa: F401

    allow_offload()
    gc.freeze()  # Megatron collects at every fully_reshardable save
    # Forked, so that the ranks share the cost of the imports.
    torch.multiprocessing.start_processes(run_rank, (folder,), RANKS, start_method="fork")


if __name__ == "__main__":
    main(sys.argv[1])
