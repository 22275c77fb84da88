"""Stand-in optimizers that keep their step where fused ones do: in the parameter group."""

import torch

FusedSGD = torch.optim.SGD


class FusedAdam(torch.optim.Optimizer):
    """AdamW with one tensor step per group."""

    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0, **_):
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults)

    def advance(self, group):
        group["step"] = torch.as_tensor(group.get("step", 0)) + 1

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            self.advance(group)
            for param in group["params"]:
                if param.grad is not None:
                    self.update(param, group)

    def update(self, param, group):
        state = self.state[param]
        moments = []
        for name, beta, power in zip(
            ("exp_avg", "exp_avg_sq"), group["betas"], (1, 2), strict=True
        ):
            average = state.setdefault(name, torch.zeros_like(param))
            average.lerp_(param.grad**power, 1 - beta)
            moments.append(average / (1 - beta ** int(group["step"])))
        direction = moments[0] / (moments[1].sqrt() + group["eps"])
        param -= group["lr"] * (direction + group["weight_decay"] * param)
