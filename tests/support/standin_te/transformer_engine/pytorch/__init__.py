from contextlib import contextmanager

import torch

_recipes = [None]


@contextmanager
def fp8_autocast(enabled=True, fp8_recipe=None):
    _recipes.append(fp8_recipe if enabled else None)
    try:
        yield
    finally:
        _recipes.pop()


class Linear(torch.nn.Module):
    """Like the real one, no `nn.Linear`, and in FP8 only inside `fp8_autocast`."""

    def __init__(self, in_features, out_features, bias=True, params_dtype=None):
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = torch.nn.Parameter(torch.zeros(out_features, in_features, dtype=params_dtype))
        self.bias = torch.nn.Parameter(self.weight.new_zeros(out_features)) if bias else None
        self.last_recipe = None

    def forward(self, inputs):
        self.last_recipe = _recipes[-1]
        return torch.nn.functional.linear(inputs, self.weight, self.bias)


class LayerNorm(torch.nn.LayerNorm):
    def __init__(self, hidden_size, eps=1e-5, params_dtype=None):
        super().__init__(hidden_size, eps, dtype=params_dtype)
