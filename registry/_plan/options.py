"""Runtime options: where their values come from, and how conditions and wrappers get them."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from types import FunctionType
from typing import Any

from registry._errors import ManifestError
from registry._model import Manifest

UNSET: Any = object()
_HAND_TYPED = 20  # a longer mapping is `vars(args)`, in which many names are alike
_SCALARS = (str, int, float, type(None), Enum)


class Options:
    """The caller's values over the manifest's. None, as argparse leaves it, yields to a default.

    `rulers` are the options of those who have the last word, highest last. Their values win.
    """

    def __init__(
        self, defaults: Mapping[str, Any], given: object = None, rulers: Sequence["Options"] = ()
    ) -> None:
        if isinstance(given, str | bytes | list | tuple | set) and not hasattr(given, "_fields"):
            raise ManifestError(
                f"options must be a mapping or an object with attributes, not {given!r}."
            )
        self._object = None if isinstance(given, Mapping) else given
        self.defaults = defaults
        self._rulers = rulers
        self.given = dict(given) if isinstance(given, Mapping) else _stored_attributes(given)
        self._snapshots = {name: _snapshot(self.get(name)) for name in self.given}

    def get(self, name: str) -> Any:
        """The value, or UNSET."""
        for ruler in reversed(self._rulers):
            if (value := ruler.get(name)) is not UNSET and value is not None:
                return value
        value = self.passed(name)
        return self.defaults.get(name, value) if value is None or value is UNSET else value

    def passed(self, name: str) -> Any:
        """The caller's own value, or UNSET."""
        if name not in self.given and self._object is not None:
            # Properties are read only on demand: those of TrainingArguments start the device.
            self.given[name] = getattr(self._object, name, UNSET)
        return self.given.get(name, UNSET)

    def snapshot(self, name: str) -> Any:
        """The value as it was given. The caller may have changed a list in place since."""
        if name not in self._snapshots:
            self._snapshots[name] = _snapshot(self.get(name))
        return self._snapshots[name]

    def agree(self, arguments: Mapping[str, Any]) -> bool:
        """Whether these options would fill a callable's parameters as they were filled before."""
        return all(equal(self.snapshot(name), value) for name, value in arguments.items())

    def same_as(self, other: "Options") -> bool:
        names = {*self.defaults, *self.given, *other.defaults, *other.given}
        return self.agree({name: other.snapshot(name) for name in names})

    def misspelt(self, known: set[str]) -> list[str]:
        """A sentence for each name of a short mapping that is nearly, but not, a known one."""
        unknown = self.given.keys() - known
        if self._object is not None or not unknown or len(self.given) > _HAND_TYPED:
            return []
        from difflib import get_close_matches

        unset = known - self.given.keys()
        sentences = []
        for name in unknown:
            for near in get_close_matches(str(name), unset, 1, 0.8):
                sentences.append(f"the option {name!r} is not declared. Did you mean {near!r}?")
        return sentences

    def call(self, function: Callable[..., Any], *positional: Any) -> tuple[Any, dict[str, Any]]:
        """Call it with an option for each keyword-only parameter. Returns their snapshots too."""
        arguments, snapshots = {}, {}
        for name, has_default in keyword_only(function).items():
            value = self.get(name)
            if value is not UNSET:
                arguments[name] = value
            elif not has_default:
                raise LookupError(f"it needs the option {name!r}. {HOW_TO_SET}")
            snapshots[name] = self.snapshot(name)
        return function(*positional, **arguments), snapshots


HOW_TO_SET = "Pass it in `options=` or with -o, or give it a default under `options:`."


def plain(value: Any) -> Any:
    """An enum member as a manifest writes it: its text, an IntEnum's number, or else its name."""
    if not isinstance(value, Enum):
        return value
    return value.value if isinstance(value.value, str) or isinstance(value, int) else value.name


def comparable(value: Any) -> Any:
    """A value as conditions see it: command lines and config files hand over "2" and "true"."""
    value = plain(value)
    if not isinstance(value, str):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    try:
        return float(value) if any(map(str.isdigit, value)) else value
    except ValueError:
        return value


def is_equal_option(given: Any, wanted: Any) -> bool:
    """Text is a number only beside a number: the releases "8.1" and "8.10" differ."""
    one, other = comparable(given), comparable(wanted)
    are_texts = isinstance(plain(given), str) and isinstance(plain(wanted), str)
    if are_texts and isinstance(one, float):
        return bool(plain(given) == plain(wanted))
    return bool(one == other)


def has_quoted_decimal(manifest: Manifest, name: str) -> bool:
    """Whether a default of this option, or a condition on it, has a text such as "8.10"."""
    values = [manifest.options.get(name)]
    for profile in manifest.profiles.values():
        values.append(profile.options.get(name))
    for patch in manifest.patches.values():
        for block in patch.blocks():
            values.append(block.get("options", {}).get(name))
    return _holds_quoted_decimal(values)


def _holds_quoted_decimal(value: Any) -> bool:
    if isinstance(value, Mapping):  # a test such as {ne: "8.10"}
        value = list(value.values())
    if isinstance(value, list):
        return any(map(_holds_quoted_decimal, value))
    return isinstance(value, str) and "." in value and isinstance(comparable(value), float)


def is_on(value: Any) -> bool:
    """As `if value:` has it, with the texts that mean no."""
    value = comparable(value)
    return value.lower() not in ("", "no", "off") if isinstance(value, str) else bool(value)


def _snapshot(value: Any, depth: int = 4) -> Any:
    """A copy of the plain containers in a value. The depth is limited, as one may hold itself."""
    if depth and type(value) in (list, tuple, set):
        return type(value)(_snapshot(item, depth - 1) for item in value)
    if depth and type(value) is dict:
        return {key: _snapshot(item, depth - 1) for key, item in value.items()}
    return value


def _stored_attributes(given: object) -> dict[str, Any]:
    """Attributes that can be read without running the object's code."""
    stored: dict[str, Any] = {}
    for cls in reversed(type(given).__mro__):
        for name, member in vars(cls).items():
            if isinstance(member, (*_SCALARS, list, tuple)):
                stored[name] = member
            elif type(member).__name__ in ("member_descriptor", "_tuplegetter"):
                stored[name] = getattr(given, name, None)
    stored.update(getattr(given, "__dict__", {}))
    return {name: value for name, value in stored.items() if not name.startswith("_")}


def equal(one: Any, other: Any) -> bool:
    try:
        return one is other or (type(one) is type(other) and bool(one == other))
    except (ValueError, RuntimeError):  # arrays and tensors have no single answer
        return False


def keyword_only(function: Callable[..., Any]) -> dict[str, bool]:
    """Each keyword-only parameter, and whether it has a default."""
    plain = isinstance(function, FunctionType) and not hasattr(function, "__wrapped__")
    if plain and not function.__code__.co_kwonlyargcount:
        return {}  # the usual case, at a fiftieth of the cost of inspect.signature
    import inspect

    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a builtin
        return {}
    return {p.name: p.default is not p.empty for p in parameters if p.kind is p.KEYWORD_ONLY}
