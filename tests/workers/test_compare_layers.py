"""The comparison of kernels with hand-written backward passes, and of layers as jobs hold them."""

import gc
import weakref
from unittest.mock import Mock

import pytest

from registry._tools.audit import sampling
from registry._tools.audit.comparison import Comparison
from tests.support.trials import compared

torch = pytest.importorskip("torch")
tensors = pytest.importorskip("registry._tools.audit.tensors")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def trained(*shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(dtype).requires_grad_()


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(64).bfloat16() + 0.5)

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * wide.square().mean(-1, keepdim=True).rsqrt()).to(x.dtype)


class FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, fault):
        scale = x.float().square().mean(-1, keepdim=True).rsqrt()
        ctx.save_for_backward(x * scale, scale, weight)
        ctx.fault = fault
        return (x * scale * weight).to(x.dtype)

    @staticmethod
    def backward(ctx, upstream):
        unit, scale, weight = ctx.saved_tensors
        if ctx.fault == "ignores upstream":
            upstream = torch.ones_like(upstream)
        if ctx.fault == "ignores strides":  # as a kernel that is given only a pointer
            upstream = upstream.as_strided(unit.shape, unit.stride())
        scaled = upstream.float() * weight
        along = 0 if ctx.fault == "no projection" else (scaled * unit).mean(-1, keepdim=True)
        rows = upstream * unit
        of_weight = {
            "last row": rows[:-1].sum(0),
            "5% more": rows.sum(0) * 1.05,
            "no weight": None,
        }.get(ctx.fault, rows.sum(0))
        return scale * (scaled - unit * along), of_weight, None


@pytest.mark.parametrize(
    ("fault", "detail"),
    [
        (None, ""),
        ("ignores upstream", "the gradient of self.weight is off by"),
        ("no projection", "the gradient of x is off by"),
        ("last row", "the gradient of self.weight is off by"),
        ("5% more", "the gradient of self.weight is off by"),
        ("no weight", "the gradient of self.weight is missing"),
        ("ignores strides", "if the upstream gradient is not contiguous, the gradient of self."),
    ],
)
def test_a_hand_written_backward_pass(fault, detail):
    norm, x = Norm(), trained(128, 64)
    (trial,) = compared(lambda s, x: FusedNorm.apply(x, s.weight, fault), Norm.forward, (norm, x))
    assert trial.agrees is (fault is None)
    assert trial.detail.startswith(detail)
    assert trial.forward_error < 0.05
    assert trial.backward_error > 0
    assert x.grad is norm.weight.grad is None


def attention(q, k, v):
    return (q @ k.mT).float().softmax(-1).to(q.dtype) @ v


@pytest.mark.parametrize("fault", [None, "scale", "last row", "gradient"])
def test_attention_in_bf16_is_held_to_the_originals_own_rounding(fault):
    """Its scores are in the tens, so rounding them moves a probability by several percent."""

    def fused(q, k, v):
        k = k * 1.25 - k.detach().float() * 0.25 if fault == "gradient" else k
        scale = 1.1 if fault == "scale" else 1
        found = F.scaled_dot_product_attention(q.float(), k.float(), v.float(), scale=scale)
        if fault == "last row":
            found = found - F.pad(found[:, -1:].detach(), (0, 0, 127, 0))
        return found.to(q.dtype)

    (trial,) = compared(fused, attention, [trained(2, 128, 64) for _ in "qkv"])
    assert trial.agrees is (fault is None), trial


def test_gradients_flow_back_from_what_a_call_stores():
    def store(x, cache):
        cache.append(x * 2)

    def store_detached(x, cache):
        cache.append(x.detach() * 2)

    def store_wrongly(x, cache):
        cache.append(x + x.detach())

    for replacement, agrees in ((store, True), (store_detached, False), (store_wrongly, False)):
        assert compared(replacement, store, (trained(4), []))[0].agrees is agrees


def test_the_backward_pass_runs_outside_autocast_as_the_jobs_does():
    class Product(torch.autograd.Function):  # it lacks `custom_bwd`
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x @ x

        @staticmethod
        def backward(ctx, upstream):
            (x,) = ctx.saved_tensors
            return upstream @ x.T + x.T @ upstream

    with torch.autocast("cpu"):
        (trial,) = compared(Product.apply, lambda x: x @ x, (trained(4, 4, dtype=torch.float32),))
    assert trial.agrees is None
    assert trial.detail.startswith("the backward pass of the replacement raised RuntimeError")


@pytest.mark.parametrize(("place", "activation"), [(13, nn.SiLU), (25, nn.GELU)])
def test_each_layer_is_compared_and_past_the_limit_each_kind(monkeypatch, place, activation):
    monkeypatch.setattr(sampling, "MAX_OBJECTS", 20)
    model = [nn.Sequential(nn.SiLU()) for _ in range(place)] + [nn.Sequential(activation())]
    model[-1].shift = 1

    def fused(layer, x):
        return layer[0](x) + getattr(layer, "shift", 0)

    trials = compared(fused, nn.Sequential.forward, *((one, torch.ones(2)) for one in model))
    assert [trial.agrees for trial in trials[-2:]] == [True, False]


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 256, 256))  # a mebibyte

    def forward(self, x):
        return x @ self.weight[0]


def test_large_weights_are_not_copied_and_their_gradients_are_compared():
    experts, addresses = Experts(), set()
    experts.weight.grad = torch.ones_like(experts.weight)

    def fused(layer, x):
        addresses.update((layer.weight.data_ptr(), layer.weight.grad.data_ptr()))
        return x @ layer.weight[0] + layer.weight[3].sum() - layer.weight[3].sum().detach()

    (trial,) = compared(fused, Experts.forward, (experts, trained(8, 256, dtype=torch.float32)))
    assert addresses == {experts.weight.data_ptr(), experts.weight.grad.data_ptr()}
    assert trial.detail.startswith("the gradient of self.weight is off")
    assert (experts.weight.grad == 1).all()


@pytest.mark.parametrize("write", ["in place", "through data", "caught", "through numpy"])
def test_a_function_that_writes_to_large_weights_does_so_once(write):
    def halve(layer, x=None):
        try:
            if write == "through numpy":
                layer.weight.detach().numpy()[0] /= 2
            else:
                (layer.weight if write == "in place" else layer.weight.data)[0].div_(2)
        except Exception:
            assert write == "caught"

    experts = Experts()
    expected = experts.weight[0] / 2
    args = (experts,) if write == "through numpy" else (experts, torch.ones(1))
    with torch.no_grad():
        assert compared(halve, halve, args)[0].agrees
        assert compared(lambda *args: None, halve, args)[0].agrees is False
    assert experts.weight[0].equal(expected)


def test_a_function_that_frees_a_large_weight_does_so_once():
    def offloading(layer, x):
        result = layer(x)
        layer.weight.untyped_storage().resize_(0)
        return result

    layer = nn.Linear(1024, 1024)
    with torch.no_grad():
        compared(offloading, offloading, (layer, torch.ones(1024)))  # the job's own call is last
    assert layer.weight.untyped_storage().nbytes() == 0


def test_copies_are_freed_at_once():
    block, seen = nn.Sequential(nn.Linear(4, 4)), []
    block[0].register_forward_hook(lambda *call: None)

    def forward(layer, x):
        seen.append(weakref.ref(layer[0].weight))
        return layer[0](x)

    gc.disable()
    try:
        compared(forward, forward, (block, torch.ones(4)))
        assert [id(one()) for one in seen if one() is not None] == [id(block[0].weight)]
    finally:
        gc.enable()


def test_hooks_of_accelerate_and_global_ones_run_once():
    hooks = pytest.importorskip("accelerate.hooks")
    norm = hooks.add_hook_to_module(nn.BatchNorm1d(2), hooks.ModelHook())
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda layer, *_: seen.append(layer)):
        forward = nn.Sequential.forward
        (trial,) = compared(forward, forward, (nn.Sequential(norm), torch.randn(4, 2)))
    assert (trial.agrees, norm.num_batches_tracked, seen) == (True, 1, [norm])


def test_a_replacement_that_passes_over_a_hook_does_not_agree():
    block = nn.Sequential(nn.Linear(4, 4))
    block[0].register_forward_hook(lambda layer, args, result: result + 1)

    def fused(layer, x):
        return F.linear(x, layer[0].weight, layer[0].bias)

    (trial,) = compared(fused, nn.Sequential.forward, (block, torch.ones(4)))
    assert trial[:2] == (None, "only one of the two calls self.0, whose hooks cannot run on a copy")


def test_what_only_a_callback_or_a_weight_leads_to_is_copied_only_if_it_is_used(monkeypatch):
    class Optimizer:
        def __init__(self):
            self.steps, self.state = 0, torch.zeros(7)

        def step(self):
            self.steps += 1

    def stepping(self, x):
        self.config["on_step"]()

    layer, optimizer = nn.Linear(2, 2), Optimizer()
    layer.config = {"on_step": optimizer.step}  # as in Megatron
    layer.weight.optimizer = optimizer  # as under ZeRO
    monkeypatch.setattr("registry._tools.audit.tensors.copy", spy := Mock(wraps=tensors.copy))
    call = (layer, torch.ones(2))
    assert compared(nn.Linear.forward, nn.Linear.forward, call)[0].agrees
    assert {len(copied.args[0]) for copied in spy.call_args_list} == {2}
    assert compared(stepping, stepping, call)[0].agrees
    assert compared(lambda self, x: None, stepping, call)[0].agrees is False
    assert optimizer.steps == 1


def test_a_compiled_kernel_is_compared_as_compiled():
    def wrong_compiler(graph, inputs):
        return lambda x: [x * 3]

    kernel = torch.compile(lambda x: x * 2, backend=wrong_compiler)
    comparison = Comparison(kernel, lambda x: x * 2, {}, (trials := []).append)
    assert comparison(torch.ones(1)) == 3
    if hasattr(torch.utils._python_dispatch.TorchDispatchMode, "ignore_compile_internals"):
        assert trials[0].agrees is False


def test_tolerances_of_the_manifest_widen_a_gradients_too():
    call = (trained(64, dtype=torch.float32),)
    for tolerances, agrees in (({"rtol": 0.02}, True), ({"atol": 1}, False)):
        (trial,) = compared(lambda x: x * 1.01, lambda x: x * 1, call, tolerances=tolerances)
        assert trial.agrees is agrees


def test_a_weight_that_a_hook_would_gather_is_not_compared():
    """A stand-in for ZeRO-3, which leaves an empty tensor and gathers it for each call."""
    block = nn.Sequential(nn.Linear(4, 4))
    weight, gathered = block[0].weight, []
    whole, weight.data, weight.ds_numel = weight.data, torch.empty(0), 16
    block[0].register_forward_pre_hook(lambda *_: gathered.append(setattr(weight, "data", whole)))
    (trial,) = compared(nn.Sequential.forward, nn.Sequential.forward, (block, torch.ones(4)))
    assert (trial.agrees, len(gathered)) == (None, 1)
    assert trial.detail.startswith("it uses self.0.weight, a tensor that is sharded")


def test_a_call_whose_backward_pass_could_not_run_never_agrees():
    """Not even once rounding has excused its result."""

    def fused(q, k, v):
        found = F.scaled_dot_product_attention(q.float(), k.float(), v.float(), scale=1)
        found.register_hook(lambda upstream: 1 / 0)
        return found.to(q.dtype)

    (trial,) = compared(fused, attention, [trained(2, 128, 64) for _ in "qkv"])
    assert trial.agrees is None
    assert "ZeroDivisionError" in trial.detail


def test_a_backward_pass_that_refuses_a_strided_gradient_is_judged_on_a_plain_one():
    def fused(x):
        def insist(upstream):
            assert upstream.is_contiguous()

        found = x + x
        found.register_hook(insist)
        return found

    (trial,) = compared(fused, lambda x: x * 2, [trained(4, 64)])
    assert (trial.agrees, trial.backward_error) == (True, 0)
    assert trial.speedup


def test_inference_mode():
    experts = Experts()
    with torch.inference_mode():
        (trial,) = compared(Experts.forward, Experts.forward, (experts, torch.ones(2, 256)))
    assert (trial.agrees, trial.backward_error) == (True, None)


def test_the_state_of_a_callable_object_moves_once_for_each_call():
    replacement, original = nn.BatchNorm1d(8), nn.BatchNorm1d(8)
    (trial,) = compared(replacement.__call__, original, [trained(4, 8, dtype=torch.float32)])
    assert trial.agrees
    assert (replacement.num_batches_tracked, original.num_batches_tracked) == (1, 0)
