"""The scenarios of test_megatron_save.py, on one rank with the stand-in apex and no MindSpeed."""

import json
import sys
from pathlib import Path

import torch

import registry
from registry.patches.megatron_optimizer import (
    load_optimizer_state_dict,
    optimizer_sharded_state_dict,
)
from tests.support.megatron_on_cpu import Job, redirect_cuda
from tests.support.standins import raised

METADATA = {"distrib_optim_sharding_type": "dp_reshardable"}


def by_method(optimizer, model, **kwargs):
    return optimizer.sharded_state_dict(model, **kwargs)


def build(shape):
    """Trained jobs, and one optimizer over them."""
    from megatron.core.optimizer import ChainedOptimizer

    jobs = [Job(shape in ("chain", "nested")).train(range(3))]
    if shape == "bare":
        return jobs, jobs[0].optimizer.chained_optimizers[0]
    if shape == "nested":
        jobs.append(Job(False).train(range(3)))
        return jobs, ChainedOptimizer([job.optimizer for job in jobs])
    return jobs, jobs[0].optimizer


def groups_of(jobs):
    return [group for job in jobs for group in job.optimizer.param_groups]


def saved_steps(state):
    if "optimizer" not in state:
        return [step for child in state.values() for step in saved_steps(child)]
    return [repr(group["step"]) for group in state["optimizer"].data["param_groups"]]


def save(shard, shape, spoil=None, **kwargs):
    jobs, optimizer = build(shape)
    if spoil:
        groups_of(jobs)[-1].update(spoil)
    before = [group["step"] for group in groups_of(jobs)]
    seen = {}

    def run():
        seen["steps"] = saved_steps(shard(optimizer, {}, **{"metadata": METADATA, **kwargs}))

    seen["error"] = raised(run)
    pairs = zip(before, groups_of(jobs), strict=True)
    return seen | {"same objects": all(step is group["step"] for step, group in pairs)}


def scenarios(shard):
    return {
        **{shape: save(shard, shape) for shape in ("bare", "single", "chain", "nested")},
        "is_loading": save(shard, "chain", is_loading=True),
        "one element": save(shard, "chain", {"step": torch.tensor([3], dtype=torch.int32)}),
        "mixed": save(shard, "chain", {"step": 3}),
        "disagree": save(shard, "chain", {"step": torch.tensor(4)}),
        "no scalar": save(shard, "single", {"step": torch.tensor([3, 3])}),
        "fraction": save(shard, "single", {"step": torch.tensor(3.5)}),
        "failing": save(shard, "chain", metadata={"distrib_optim_sharding_type": "future"}),
    }


def empty_group():
    job = Job(False).train(range(3))
    stale = torch.tensor(1)
    inner = job.optimizer.optimizer
    inner.param_groups.append({**inner.param_groups[0], "params": [], "step": stale})
    state = job.optimizer.state_dict()
    steps = [repr(group["step"]) for group in state["optimizer"]["param_groups"]]
    return {"steps": steps, "same objects": job.steps()[-1] is stale, "error": None}


class Offloading:
    """Holds optimizers as Megatron's HybridDeviceOptimizer does, which needs CUDA streams."""

    def __init__(self):
        from apex.optimizers import FusedAdam

        params = [torch.ones(2, requires_grad=True) for _ in range(2)]
        self.param_groups = [{"params": params, "step": 1}]  # as of the last load
        self.sub_optimizers = [
            torch.optim.AdamW([{"params": params[:1], "step": 1}]),  # counts per parameter
            FusedAdam([{"params": params[1:], "step": 1}]),
        ]
        sum(params).sum().backward()
        for optimizer in self.sub_optimizers:
            optimizer.step()

    def sharded_state_dict(self, model):
        return [repr(child.param_groups[0]["step"]) for child in self.sub_optimizers]


def offloading():
    optimizer = Offloading()
    return [optimizer_sharded_state_dict(optimizer, {}), optimizer.sharded_state_dict({})]


def subclass_load():
    """The layer-wise chain converts a state before its children see it."""
    from megatron.core.optimizer.layer_wise_optimizer import LayerWiseDistributedOptimizer

    job, fresh = (Job(False, seed, distributed=False).train(range(3 - seed)) for seed in (0, 1))
    state = job.optimizer.state_dict()
    state["fp32_from_fp16_params"] = dict(enumerate(state["fp32_from_fp16_params"]))
    fresh.optimizer.__class__ = LayerWiseDistributedOptimizer
    fresh.module.load_state_dict(job.module.state_dict())
    load_optimizer_state_dict(fresh.optimizer, state)
    return fresh.bits() == job.bits()


def nested_load():
    """The plain function, on chains in a chain."""
    jobs, optimizer = build("nested")
    state = optimizer_sharded_state_dict(Unsharded(optimizer), {})
    for job in jobs:
        job.train([3])
    load_optimizer_state_dict(optimizer, state)
    return [repr(group["step"]) for group in groups_of(jobs)]


class Unsharded:
    """Wraps an optimizer, and answers with its ordinary state."""

    def __init__(self, optimizer):
        self.optimizer = optimizer

    def sharded_state_dict(self, model):
        return self.optimizer.state_dict()


def main(folder):
    redirect_cuda()
    from megatron.core import parallel_state

    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
    parallel_state.initialize_model_parallel()

    seen = {
        "unpatched": scenarios(by_method),
        "function": scenarios(optimizer_sharded_state_dict),
        "offloading": offloading(),
        "subclass load": subclass_load(),
        "nested load": nested_load(),
    }
    with registry.apply("npu-megatron"):
        seen["status"] = registry.status().to_dict()["patches"]
        seen["profile"] = scenarios(by_method) | {"empty group": empty_group()}
    seen["reverted"] = scenarios(by_method)
    Path(folder, "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1])
