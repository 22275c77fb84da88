"""Stand-in for MindSpeed 0.16.0's `state_dict`, which saves the groups' steps as it finds them."""

import torch


def state_dict(self):
    groups = self.optimizer.state_dict()["param_groups"]
    children = getattr(self.optimizer, "sub_optimizers", ())
    hosts = (child for child in children if isinstance(child, torch.optim.AdamW))
    host_steps = [int(state["step"]) for host in hosts for state in host.state.values()]
    for group in groups:
        del group["params"]
        if host_steps:
            group["step"] = host_steps[0]
    return {"optimizer": {"param_groups": groups}}
