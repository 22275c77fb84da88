"""The registry's own patches in a watched process."""

from collections.abc import Callable, Iterator
from types import CodeType

from registry._binding.core.binding import Binding, Role
from registry._binding.core.places import Attribute
from registry._binding.targets import edit
from registry._modules import ABSENT, is_module
from registry._runtime.ledger import ledger
from registry._source.edit.recompile import codes_in
from registry._tools.watch.history import Row
from registry._tools.watch.places import Places
from registry._tools.watch.rewriting import HOOK, compile_plain


def rows(places: Places) -> Iterator[Row]:
    """What is bound now. The engine's writes would not tell, as it may undo and repeat them."""
    with ledger.binder.lock:
        bound = [(binding, binding.slots[-1]) for binding in _reported() if binding.is_bound()]
    for binding, slot in bound:
        overwrote: set[str] = set()
        place = slot.places.get(binding)
        # A history would keep any other owner alive.
        if type(place) is Attribute and (place.classes or is_module(place.owner)):
            for layer in places.history_of(place, place.shows()).layers:
                if layer.binding is binding:
                    overwrote = layer.overwrote
        state = "wrapped" if binding.role is Role.WRAPS else "replaced"
        if slot.base is ABSENT:
            state = "added"
        target, patch = binding.target, binding.activation.patch
        yield Row(target.path, patch.id, target.where, "", state, sorted(overwrote), [])


def _reported() -> Iterator[Binding]:
    for activation in ledger.binder.records.activations:
        for declared in activation.bindings:
            yield from declared.rows()


def connect(after_change: Callable[[], None]) -> None:
    ledger.binder.after_change = after_change
    edit.plain_code = _without_hook


def _without_hook(code: CodeType) -> CodeType:
    """A function's code, as it is compiled outside `watch`."""
    if not any(HOOK in inner.co_names for inner in codes_in(code)):
        return code
    with open(code.co_filename, "rb") as file:
        module = compile_plain(file.read(), code.co_filename)
    for plain in codes_in(module):
        if (plain.co_name, plain.co_firstlineno) == (code.co_name, code.co_firstlineno):
            return plain.replace(co_flags=code.co_flags)
    return code
