"""What test_fp8_chips.py runs on each chip, with real Accelerate and torchao."""

import warnings

import torch
from accelerate import Accelerator

import registry
from tests.support import scenarios
from tests.support.standins import raised


def step():
    accelerator = Accelerator()
    model = torch.nn.Sequential(torch.nn.Linear(32, 32))
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    before = model[0].weight.clone()
    accelerator.backward(model(torch.randn(16, 32).to(accelerator.device)).square().mean())
    optimizer.step()
    assert model[0].weight.isfinite().all()
    assert not model[0].weight.equal(before)


def with_the_profile():
    seen = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", registry.PatchWarning)
        for scaling in ("rowwise", "rowwise_with_gw_hp", "tensorwise"):
            with registry.apply("fp8", options={"fp8_recipe": scaling}):
                seen[scaling] = raised(step)
    return {
        "errors": list(seen.values()),
        "warnings": " ".join(str(warning.message) for warning in caught),
        "back to bf16": raised(Accelerator, mixed_precision="bf16"),
    }


def with_the_plain_recipe():
    from registry.patches.fp8_torchao import build_recipe

    accelerator = Accelerator(mixed_precision="fp8", kwargs_handlers=[build_recipe()])
    model = accelerator.prepare(torch.nn.Sequential(torch.nn.Linear(32, 32)))
    return raised(model, torch.randn(16, 32).to(accelerator.device))


if __name__ == "__main__":
    scenarios.serve(with_the_profile, with_the_plain_recipe)
