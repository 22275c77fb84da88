"""One rank of test_mindspeed_resume.py: runs every scenario, and records what it saw."""

import gc
import inspect
import json
import sys
from copy import deepcopy
from importlib.metadata import version
from itertools import count
from pathlib import Path

import registry
from tests.support.standins import raised, states

FORMATS = ("dp_reshardable", "fully_reshardable")
SHAPES = {"single": False, "chain": True}
METADATA = {"distrib_optim_sharding_type": "dp_reshardable"}
_checkpoints = count()


def new_folder():
    return Path(sys.argv[1], f"checkpoint-{next(_checkpoints)}")


def load_by_method(optimizer, state):
    optimizer.load_state_dict(state)


def resume(chained, sharding, shard=None, load=load_by_method, **settings):
    """Save after three steps, and compare three more with those of a fresh, loaded job."""
    from tests.support.megatron_on_cpu import Job

    folder = new_folder()
    job = Job(chained, **settings).train(range(3))
    steps = job.steps()
    job.save(folder, sharding, shard)
    same_steps = all(old is new for old, new in zip(steps, job.steps(), strict=True))
    saved = job.bits()
    fresh = Job(chained, seed=1, **settings)
    state = fresh.read(folder, sharding, shard)
    before = repr(state)
    load(fresh.optimizer, state)
    return {
        "steps are the same objects after saving": same_steps,
        "the caller's state is unchanged": repr(state) == before,
        "each group has its own step": len(set(map(id, fresh.steps()))) == len(fresh.steps()),
        "steps are tensors": all(repr(step) == "tensor(3)" for step in fresh.steps()),
        "loaded": fresh.bits() == saved,
        "resumed": fresh.train(range(3, 6)).bits() == job.train(range(3, 6)).bits() != saved,
        "saves again": raised(fresh.sharded_state, sharding, shard) is None,
    }


def resume_all(**kwargs):
    return {
        f"{shape} {sharding}": resume(chained, sharding, **kwargs)
        for shape, chained in SHAPES.items()
        for sharding in FORMATS
    }


def resume_offloaded():
    """At 0.3, each optimizer of rank 0 has one group on the host and the other on the card."""
    return {
        f"{offload} {sharding}": resume(True, sharding, offload=offload, precision_aware=True)
        for offload, sharding in zip((0.3, 0.3, 0.0, 1.0), FORMATS * 2, strict=True)
    }


def offload_faults():
    """The steps of the card and of the host at what should be step 6, with nothing patched."""
    from tests.support.megatron_on_cpu import Job

    folder = new_folder()
    Job(True, offload=0.3, precision_aware=True).train(range(3)).save(folder, "dp_reshardable")
    job = Job(True, offload=0.3, precision_aware=True)
    job.optimizer.load_state_dict(job.read(folder, "dp_reshardable"))
    host, *card = job.train(range(3, 6)).optimizer.chained_optimizers[0].optimizer.sub_optimizers
    return {
        "host": [int(state["step"]) for state in host.state.values()],
        "card": [int(group["step"]) for part in card for group in part.param_groups],
    }


def offloaded_keys():
    """What `dp_reshardable` is to shard of each parameter of an offloaded optimizer."""
    from tests.support.megatron_on_cpu import Job

    (child,) = Job(False, offload=1.0, precision_aware=True).train([0]).optimizer.chained_optimizers
    (buckets,) = child.get_parameter_state_dp_reshardable()[0].values()
    return sorted({key for bucket in buckets for tensors in bucket for key in tensors})


def methods():
    """Whose `state_dict` and `_synchronize_steps` run, and whether the fixes cover them."""
    import torch
    from megatron.core.optimizer import ChainedOptimizer

    from tests.support.megatron_on_cpu import Job

    jobs = Job(True).train(range(3)), Job(False).train(range(3))
    nested = ChainedOptimizer([job.optimizer for job in jobs])
    bare = jobs[1].optimizer.chained_optimizers[0]
    seen = {"nested save": raised(nested.sharded_state_dict, {}, metadata=METADATA)}
    seen["nested load"] = raised(lambda: nested.load_state_dict(nested.state_dict()))
    bare.param_groups[0]["step"] = torch.tensor(4)
    seen["disagree"] = raised(jobs[1].optimizer.state_dict)
    functions = map(inspect.unwrap, (type(bare).state_dict, ChainedOptimizer._synchronize_steps))
    return seen | {"homes": [function.__module__.partition(".")[0] for function in functions]}


def faults():
    """What the methods raise. The plain function gets past the first fault to reach the others."""
    from registry.patches.megatron_optimizer import optimizer_sharded_state_dict as shard
    from tests.support.megatron_on_cpu import Job

    seen = {}
    for shape, chained in SHAPES.items():
        job = Job(chained).train(range(3))
        seen[f"save {shape}"] = raised(job.sharded_state, "dp_reshardable")
        for sharding in FORMATS:
            folder = new_folder()
            job.save(folder, sharding, shard)
            fresh = Job(chained)
            state = fresh.read(folder, sharding, shard)
            seen[f"load {shape} {sharding}"] = raised(fresh.optimizer.load_state_dict, state)
        seen[f"step {shape}"] = raised(fresh.train, [3])
    return seen


def bad_states():
    """Each spoils the last child, so that a late check would have loaded the first one."""
    import torch

    from registry.patches.megatron_optimizer import load_optimizer_state_dict
    from tests.support.megatron_on_cpu import Job

    folder = new_folder()
    Job(True).train(range(3)).save(folder, "dp_reshardable")
    good = Job(True).read(folder, "dp_reshardable")

    def spoilt(step=3, without=None, **changes):
        last = {key: deepcopy(good[1][key]) for key in good[1] if key != without} | changes
        for group in last["optimizer"]["param_groups"]:
            group["step"] = step
        return {0: good[0], 1: last}

    bad = {
        "disagree": spoilt(step=4),
        "no scalar": spoilt(step=torch.tensor([3, 3])),
        "too few": {0: good[0]},
        "too many": [good[0], good[1], good[1]],
        "no chain": good[0],
        "wrong index": {0: good[0], 2: good[1]},
        "no param_state": spoilt(without="param_state"),
        "no format": spoilt(without="param_state_sharding_type"),
        "no loader": spoilt(param_state_sharding_type="future"),
    }
    job, single = Job(True, seed=1).train(range(5)), Job(False).train(range(5))
    cases = {name: (job, job.optimizer, state) for name, state in bad.items()}
    cases["chain into one"] = single, single.optimizer, good
    cases["bare child"] = job, job.optimizer.chained_optimizers[1], bad["no param_state"][1]
    seen = {}
    for name, (owner, optimizer, state) in cases.items():
        before = owner.bits()
        errors = [
            raised(load, optimizer, state) for load in (load_by_method, load_optimizer_state_dict)
        ]
        seen[name] = {"errors": errors, "unchanged": owner.bits() == before}
    return seen


def other_containers():
    """A chain's state as a list, or out of order."""
    from registry.patches.megatron_optimizer import load_optimizer_state_dict

    def as_list(optimizer, state):
        optimizer.load_state_dict([state[0], state[1]])

    def reversed_keys(optimizer, state):
        load_optimizer_state_dict(optimizer, {1: state[1], 0: state[0]})

    loads = as_list, reversed_keys
    return {load.__name__: resume(True, "dp_reshardable", load=load) for load in loads}


def main():
    registry.apply("npu-megatron")  # before torch, Megatron and MindSpeed are imported

    import torch

    from registry.patches import megatron_optimizer as plain
    from tests.support.megatron_on_cpu import allow_offload, redirect_cuda

    redirect_cuda()
    from mindspeed.megatron_adaptor import repatch

    # isort: split
    from megatron.core import parallel_state

    torch.distributed.init_process_group("gloo")
    parallel_state.initialize_model_parallel()
    allow_offload()
    gc.freeze()  # Megatron collects at every fully_reshardable save

    seen = {"status": {}, "methods": {}, "resume": {}, "faults": {}}

    def record(moment, result):
        seen["resume"][moment] = result
        seen["status"][moment] = states(registry.status())
        seen["methods"][moment] = methods()

    def record_faults(moment):
        seen["methods"][moment] = methods()
        seen["faults"][moment] = offload_faults() if version("mindspeed") == "0.16.0" else faults()

    def one():
        return {"chain dp_reshardable": resume(True, "dp_reshardable")}

    record("applied first", resume_all())
    record("other containers", other_containers())
    record("a format of MindSpeed's", {"chain": resume(True, "dp_zero_gather_scatter")})
    record("not distributed", {"chain": resume(True, "dp_reshardable", distributed=False)})
    record("offloaded", resume_offloaded())
    seen["offloaded keys"] = offloaded_keys()
    seen["bad"] = bad_states()
    repatch({})
    record("applied first, repatched", one())

    registry.revert()
    record_faults("reverted")
    by_hand = {"shard": plain.optimizer_sharded_state_dict, "load": plain.load_optimizer_state_dict}
    seen["resume"]["plain functions"] = resume_all(**by_hand) | {
        "offloaded": resume(True, "fully_reshardable", offload=0.3, precision_aware=True, **by_hand)
    }

    repatch({})
    record_faults("reverted, repatched")
    registry.apply("npu-megatron")
    record("applied last", resume_all())
    repatch({})
    record("applied last, repatched", one())
    registry.revert()
    record_faults("reverted again")

    Path(sys.argv[1], f"rank-{torch.distributed.get_rank()}.json").write_text(json.dumps(seen))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":  # the checkpoint writer spawns a process, which imports this file
    main()
