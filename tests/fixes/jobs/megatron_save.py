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
from tests.support.megatron_on_cpu import Job, allow_offload, redirect_cuda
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


def offloading():
    """Hybrid optimizers whose own groups have steps that are left over from a load."""
    job = Job(True, offload=0.3, precision_aware=True).train(range(3))
    job.optimizer.param_groups[0]["step"] = torch.tensor(1)
    job.optimizer.param_groups[-1]["step"] = 2
    before = job.steps()
    steps = saved_steps(optimizer_sharded_state_dict(job.optimizer, {}, metadata=METADATA))
    same = list(map(id, job.steps())) == list(map(id, before))
    return {"steps": steps, "same objects": same}


def cycles():
    """Save and load with each kind of reference from an optimizer back to one around it."""
    seen = {}
    for name in ("itself", "its wrapper", "its chain", "its own part", "a chain in itself"):
        job = Job(False).train(range(3))
        chain = job.optimizer
        (wrapper,), inner = chain.chained_optimizers, chain.optimizer
        state = optimizer_sharded_state_dict(Unsharded(chain), {})
        if name == "a chain in itself":
            chain.chained_optimizers = [chain]
        elif name == "its own part":
            inner.sub_optimizers = [inner]
        else:
            inner.optimizer = {"itself": inner, "its wrapper": wrapper, "its chain": chain}[name]
        seen[name] = [
            raised(optimizer_sharded_state_dict, chain, {}, metadata=METADATA),
            raised(load_optimizer_state_dict, chain, state),
        ]
    return seen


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
    allow_offload()

    seen = {
        "unpatched": scenarios(by_method),
        "function": scenarios(optimizer_sharded_state_dict),
        "offloading": offloading(),
        "cycles": cycles(),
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
