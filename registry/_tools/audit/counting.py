"""What the audit binds in a replacement's place: the same thing, which counts its calls."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable
from enum import Enum
from types import CodeType, FunctionType, MethodType
from typing import Any, Protocol

from registry._binding.core.descriptors import binds, keep_kind, unwrap
from registry._binding.core.journal import Journal
from registry._binding.core.passing import at_trace_time
from registry._binding.core.places import Attribute, Place
from registry._binding.core.scope import Scope, can_change_class
from registry._binding.core.wrappers import name_after
from registry._binding.reach.shell import Shell
from registry._modules import ABSENT, IMMUTABLE, inherited
from registry._tools.audit.isolation import thread

Function = Callable[..., Any]


class Counter(Protocol):
    """The numbers of one target."""

    def count_call(self) -> None: ...

    def count_compiled(self) -> None: ...

    def count_passed_on(self, reason: str) -> None: ...


def count_passed_on(reason: str) -> None:
    """Put a call that a wrapper declines down to the innermost target that is running."""
    thread.passed_on += 1
    counter: Counter | None = getattr(thread, "counter", None)
    if counter and not thread.is_aside:
        counter.count_passed_on(reason)


def _entering(counter: Counter) -> Callable[[], bool]:
    """A function that counts a call, and tells whether Dynamo is making it to trace the caller."""

    @at_trace_time
    def enter() -> bool:
        is_traced = sys._getframe(1).f_globals.get("__name__", "").startswith("torch._dynamo")
        if not thread.is_aside:
            counter.count_call()
        if is_traced:
            counter.count_compiled()
            vars(thread)["counter"] = counter
        return bool(is_traced)

    return enter


def _counting(function: Function, counter: Counter, call: Function) -> Any:
    """A function of the same kind as `function`, which passes the job's calls to `call`."""
    enter = _entering(counter)

    def plain(*args: Any, **kwargs: Any) -> Any:
        if enter():
            return function(*args, **kwargs)  # and nothing of the audit's is in the graph
        outer, passed_on = getattr(thread, "counter", None), thread.passed_on
        vars(thread)["counter"] = counter
        try:
            return (function if thread.is_aside else call)(*args, **kwargs)
        finally:
            vars(thread)["counter"] = outer
            thread.passed_on = passed_on  # what it passes on, its caller has not

    def generator(*args: Any, **kwargs: Any) -> Any:
        return (yield from plain(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    # Dynamo keeps its compiled code on the code object, and only so many versions for each.
    plain.__code__ = plain.__code__.replace()
    # Decorators such as torch.no_grad ask which kind of function they are given.
    if inspect.isgeneratorfunction(function):
        return functools.wraps(function)(generator)
    if inspect.iscoroutinefunction(function):
        return functools.wraps(function)(coroutine)
    return functools.wraps(function)(plain)


class _CountedCallable:
    """Stands for a builtin, or the like. On a class it gets no `self`, where a function would."""

    def __init__(self, function: Function, counted: Function) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._counted = counted

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._counted(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_CountedCallable":
        return self  # the calls of a model's copy count too

    def __reduce__(self) -> tuple[Any, ...]:
        """What is saved loads as the callable itself, with nothing of the audit's."""
        return operator.getitem, ([self._function], 0)


class _CountedPartial(_CountedCallable):
    """From Python 3.14, a partial on a class gets `self`."""

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else MethodType(self, instance)


def counted_callable(
    function: Any, original: Any, counter: Counter, compared: Callable[[Function], Function]
) -> Any:
    """`compared` gives what is to run the job's calls of a function."""
    if type(function) is not FunctionType and can_change_class(function):
        _count_object(function, counter, compared)
        return function
    counted = _counting(function, counter, compared(function))
    name_after(original, counted)
    if type(function) is MethodType:
        method = functools.wraps(function.__func__)(lambda _, /, *a, **k: counted(*a, **k))
        return MethodType(method, function.__self__)
    if not binds(function):
        counted = _CountedCallable(function, counted)
    elif isinstance(function, functools.partial):
        counted = _CountedPartial(function, counted)
    for name in dir(function):  # such as lru_cache's `cache_clear`
        if not name.startswith("__") and hasattr(function, name):
            setattr(counted, name, getattr(function, name))
    return counted


def _count_object(
    instance: Any, counter: Counter, compared: Callable[[Function], Function]
) -> None:
    """A callable object stays itself, with all its state, and gets a subclass that counts."""
    base = type(instance)
    call = MethodType(base.__call__, instance)
    counted = _counting(call, counter, compared(call))

    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (
            counted(*args, **kwargs) if self is instance else base.__call__(self, *args, **kwargs)
        )

    shell = Shell(Scope([instance], {id(instance): instance}), base)
    Journal().write(Attribute(shell.cls, "__call__"), __call__)
    shell.put_on()


def can_count_class(cls: type) -> bool:
    """Not one that is written in C, or never instantiated."""
    return not (cls.__flags__ & IMMUTABLE or issubclass(cls, Enum))


def count_class(cls: type, counter: Counter) -> None:
    """A class must stay itself, so what counts is making one, and calling its own methods."""

    def initialise(this: Any, *args: Any, **kwargs: Any) -> None:
        classes = type(this).__mro__
        following = inherited(classes[classes.index(cls) + 1 :], "__init__")
        # object.__init__ refuses arguments, unless the class has a `__new__` to take them.
        if following is not object.__init__ or inherited(classes[:-1], "__new__") is ABSENT:
            following(this, *args, **kwargs)

    for name, raw in {"__init__": initialise, **vars(cls)}.items():
        if isinstance(method := unwrap(raw), FunctionType):
            place = Attribute(cls, name)
            Journal().write(place, keep_kind(_counting(method, counter, method), raw, place))


def counted_code(code: CodeType, module_globals: dict[str, Any], counter: Counter) -> CodeType:
    """An edit counts in its own code, as calls reach that through any holder of the function."""
    from registry._source.edit.recompile import calling_first

    name = f"_count_call_{id(counter):x}"
    Journal().write(Place(module_globals, name), _entering(counter))
    return calling_first(code, [name])
