"""Stand-ins for MindSpeed 0.16.0's loader, which lacks one format, and its step comparison."""

import torch
from megatron.core.optimizer.distrib_optimizer import DistributedOptimizer

_load = DistributedOptimizer.load_state_dict


def dist_optim_load_state_dict(self, state_dict):
    if state_dict.get("param_state_sharding_type") == "fully_reshardable":
        raise NotImplementedError("Unknown sharding_type: fully_reshardable")
    _load(self, state_dict)


def _synchronize_steps(self):
    groups = [group for child in self.chained_optimizers for group in child.optimizer.param_groups]
    stepped = [group for group in groups if group["params"] and "step" in group]
    steps = sorted({int(group["step"]) for group in stepped})
    assert len(steps) <= 1, f"steps: {steps}"
    for group in stepped:
        group["step"] = torch.tensor(steps[0])
    return steps[0] if steps else None
