"""Save and load Megatron optimizers whose steps are tensors, with or without MindSpeed."""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import partial, wraps
from typing import Any

from ._optimizer_steps import (
    OptimizerStateError,
    common_step,
    integer_steps,
    is_hybrid,
    restore_steps,
    walk,
)

__all__ = [
    "MissingLoaderError",
    "OptimizerStateError",
    "load_optimizer_state_dict",
    "optimizer_sharded_state_dict",
    "with_chain_checks",
    "with_integer_steps",
    "with_nested_chains",
    "with_reshardable_formats",
    "without_offloaded_step",
]

_Method = Callable[..., Any]

_PARAM_STATE, _FORMAT = "param_state", "param_state_sharding_type"
_MINDSPEED_FORMATS = (
    "dp_zero_gather_scatter",
    "fully_sharded_bucket_space",
    "fully_sharded_model_space",
)


class MissingLoaderError(OptimizerStateError, NotImplementedError):
    """Nothing loads the state's format. Megatron's callers know that as NotImplementedError."""


def optimizer_sharded_state_dict(optimizer: Any, state_dict: Any, **kwargs: Any) -> Any:
    """`optimizer.sharded_state_dict(state_dict, **kwargs)` for steps that may be tensors."""
    with integer_steps(optimizer):
        return _nestable(optimizer).sharded_state_dict(state_dict, **kwargs)


def load_optimizer_state_dict(optimizer: Any, state_dict: Any) -> None:
    """`optimizer.load_state_dict(state_dict)` in any format, leaving the steps as tensors."""
    parts = _checked_parts(optimizer, state_dict)
    if _overrides_chain_loading(optimizer):
        optimizer.load_state_dict(state_dict)
    else:
        for leaf, state in parts:
            _load(leaf, state, leaf.load_state_dict)
        if hasattr(optimizer, "_synchronize_steps"):
            with integer_steps(optimizer):
                _flat(optimizer)._synchronize_steps()
    restore_steps(optimizer)


def with_integer_steps(original: _Method) -> _Method:
    """Wrap a method that compares steps by hash, where equal tensors differ."""

    @wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        with integer_steps(self):
            return original(_nestable(self), *args, **kwargs)

    return method


def with_nested_chains(original: _Method) -> _Method:
    """Wrap `ChainedOptimizer._synchronize_steps` for tensor steps and for chains in chains."""

    @wraps(original)
    def synchronize_steps(self: Any) -> Any:
        with integer_steps(self):
            return original(_flat(self))

    return synchronize_steps


def without_offloaded_step(original: _Method) -> _Method:
    """Wrap `_get_main_param_and_optimizer_states`, whose tensors are sharded like the parameter.

    The host's Adam adds a scalar step to them, which Megatron also saves with the groups.
    """

    @wraps(original)
    def get_states(self: Any, model_param: Any) -> Any:
        tensors = original(self, model_param)
        if not is_hybrid(self.optimizer):
            return tensors
        return {key: tensor for key, tensor in tensors.items() if key != "step"}

    return get_states


def with_reshardable_formats(original: _Method) -> _Method:
    """Wrap MindSpeed's `dist_optim_load_state_dict`."""

    # The name matters: MindSpeed takes any function named `...wrapper` for a decorator.
    @wraps(original)
    def load_state_dict(self: Any, state_dict: Any) -> None:
        _checked_parts(self, state_dict)
        _load(self, state_dict, partial(original, self))
        restore_steps(self)

    return load_state_dict


def with_chain_checks(original: _Method) -> _Method:
    """Wrap `ChainedOptimizer.load_state_dict`: check every child before the first one loads."""

    @wraps(original)
    def load_state_dict(self: Any, state_dict: Any) -> None:
        _checked_parts(self, state_dict)
        original(_nestable(self), state_dict)
        restore_steps(self)

    return load_state_dict


def _leaves(optimizer: Any) -> list[Any]:
    if not hasattr(optimizer, "chained_optimizers"):
        return [optimizer]
    return [leaf for child in optimizer.chained_optimizers for leaf in _leaves(child)]


def _is_nested(optimizer: Any) -> bool:
    children = getattr(optimizer, "chained_optimizers", ())
    return any(hasattr(child, "chained_optimizers") for child in children)


def _flat(chain: Any) -> Any:
    """The chain of the same leaves. To synchronize, Megatron reads each child's `optimizer`."""
    if not _is_nested(chain):
        return chain
    flat = copy.copy(chain)
    flat.chained_optimizers = _leaves(chain)
    return flat


def _nestable(optimizer: Any) -> Any:
    """A view of nested chains that keeps their shape and synchronizes them as flat ones."""
    if not (_is_nested(optimizer) and hasattr(optimizer, "_synchronize_steps")):
        return optimizer
    view = copy.copy(optimizer)
    view.chained_optimizers = [_nestable(child) for child in optimizer.chained_optimizers]
    view._synchronize_steps = _flat(optimizer)._synchronize_steps
    return view


def _overrides_chain_loading(optimizer: Any) -> bool:
    """True of Megatron's layer-wise chain, which converts the state before its children see it."""
    chains = [base for base in type(optimizer).__mro__ if hasattr(base, "_synchronize_steps")]
    return sum("load_state_dict" in vars(base) for base in chains) > 1


def _by_index(state: Any) -> dict[int, Any] | None:
    """The state of a chain of several, by child; None for the state of one optimizer."""
    if isinstance(state, list | tuple):
        return dict(enumerate(state))
    if isinstance(state, Mapping) and state and all(str(key).isdecimal() for key in state):
        return {int(key): value for key, value in state.items()}
    return None


def _split(optimizer: Any, state: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    """Each optimizer that is no chain, its part of the state, and the path of that part."""
    children = getattr(optimizer, "chained_optimizers", None)
    states = _by_index(state)
    if children is None:
        if states is not None:
            raise OptimizerStateError(
                f"{path} holds a chain of {len(states)}, but expected the state of 1 optimizer."
            )
        yield optimizer, state, path
    elif len(children) == 1:  # Megatron saves a chain of one as that child alone
        yield from _split(children[0], state, path)
    else:
        count = len(states) if states is not None else int(bool(state))
        if count != len(children):
            raise OptimizerStateError(
                f"Expected the states of {len(children)} chained optimizers, "
                f"but {path} holds {count}."
            )
        for index, child in enumerate(children):
            if states is None or index not in states:
                raise OptimizerStateError(f"{path} has no entry for chained optimizer {index}.")
            yield from _split(child, states[index], f"{path}[{index}]")


def _format_loader(optimizer: Any, state: Any, path: str = "state_dict") -> _Method | None:
    """Megatron's loader of the parameter state, where MindSpeed does not know the format."""
    if not isinstance(state, Mapping):
        return None
    name = state.get(_FORMAT)
    if name is None and _PARAM_STATE in state:
        raise OptimizerStateError(f"{path} has '{_PARAM_STATE}' but no '{_FORMAT}'.")
    if name is None or name in _MINDSPEED_FORMATS:
        return None
    if state.get(_PARAM_STATE) is None:
        raise OptimizerStateError(f"{path} is in the format {name!r} but has no '{_PARAM_STATE}'.")
    loader: _Method | None = getattr(optimizer, f"load_parameter_state_from_{name}", None)
    if loader is None:
        raise MissingLoaderError(
            f"{path} is in the format {name!r}, but {type(optimizer).__name__} has no loader "
            f"'load_parameter_state_from_{name}'. Load it with the megatron-core that saved it."
        )
    return loader


def _saved_steps(state: Any, path: str) -> Iterator[tuple[str, Any]]:
    inner = state.get("optimizer") if isinstance(state, Mapping) else None
    groups = inner.get("param_groups", ()) if isinstance(inner, Mapping) else ()
    for index, group in enumerate(groups):
        # The distributed optimizer drops `params`, and writes one step into all its groups.
        if group.get("params", True) and group.get("step") is not None:
            yield f"{path}['optimizer']['param_groups'][{index}]", group["step"]


def _checked_parts(optimizer: Any, state_dict: Any) -> list[tuple[Any, Any]]:
    """What each optimizer is to load, once nothing is wrong with any of it."""
    list(walk(optimizer))  # refuses a chain that contains itself
    parts = list(_split(optimizer, state_dict, "state_dict"))
    for part in parts:
        _format_loader(*part)
    common_step(step for _, state, path in parts for step in _saved_steps(state, path))
    return [(leaf, state) for leaf, state, _ in parts]


def _load(optimizer: Any, state: Any, load_state_dict: _Method) -> None:
    loader = _format_loader(optimizer, state)
    if loader is None:
        load_state_dict(state)
        return
    load_state_dict({key: state[key] for key in state if key not in (_PARAM_STATE, _FORMAT)})
    # Megatron 0.20 has renamed the buckets, and translates an older checkpoint before it loads it.
    if translate := getattr(optimizer, "_back_compat_normalize_loaded_dtype_keys", None):
        translate(state[_PARAM_STATE], optimizer._checkpoint_version_for_load)
    loader(state[_PARAM_STATE])
