"""Facts about modules, found without running any of their code."""

import sys
from _thread import get_ident
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

ABSENT: Any = object()  # what a place holds when it holds nothing
IMMUTABLE = 1 << 8  # in the `__flags__` of a class that takes no write, as most written in C

# Modules whose body has run, although the import system has not yet marked them as done.
finishing: set[str] = set()


class StubModule(ModuleType):
    """An empty package that stands in for one that is not installed."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "A stub made by patch-registry.")
        self.__spec__ = ModuleSpec(name, None, origin="patch-registry stub", is_package=True)
        self.__path__ = []
        self.__package__ = name

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(stub_lacks(self.__name__, name))


def stub_lacks(stub: str, name: str) -> str:
    return (
        f"{stub} has no {name!r}: it is a stub, which a patch with `create` put in the place of a "
        "package that is not installed. See registry.status()."
    )


def is_module(value: object) -> bool:
    """`isinstance` would ask for `__class__`, which wakes lazy objects."""
    return issubclass(type(value), ModuleType)


def namespace(owner: object) -> Any:
    """The owner's own `__dict__`, past any `__getattribute__`; empty if it has none."""
    if type(owner) is ModuleType or issubclass(type(owner), type):
        return owner.__dict__
    try:
        return object.__getattribute__(owner, "__dict__")
    except (AttributeError, TypeError):
        return {}


def module_of(names: Any) -> str | None:
    """The name of the module in sys.modules whose globals these are, if they are any's."""
    name = names.get("__name__") if type(names) is dict else None
    return name if type(name) is str and namespace(sys.modules.get(name)) is names else None


def found_under(module: str, qualname: str) -> Any:
    """What an imported module has under a qualified name, going by dicts alone. Else None."""
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):
        found = namespace(found).get(name)
    return found


def inherited(classes: Sequence[type], name: str) -> Any:
    """The raw member from the first of these classes that defines it, or ABSENT."""
    for cls in classes:
        if name in cls.__dict__:
            return cls.__dict__[name]
    return ABSENT


def spec_in_use(name: str | None) -> Any:
    """The spec of an imported module, or None."""
    return namespace(sys.modules.get(name or "")).get("__spec__")


def is_loading(name: str) -> bool:
    """Whether some thread is still running the body of this module."""
    return getattr(spec_in_use(name), "_initializing", False) and name not in finishing


def finished_namespace(name: str) -> Any:
    """The globals of a module whose import has ended. Empty for any other."""
    return {} if is_loading(name) else namespace(sys.modules.get(name))


def loading_in(packages: tuple[str, ...]) -> list[str]:
    """The modules of these packages that are still running, the outermost first."""
    below = tuple(f"{package}." for package in packages)
    names = (name for name in list(sys.modules) if name in packages or name.startswith(below))
    return list(filter(is_loading, names))


def is_imported_elsewhere(name: str) -> bool:
    """Whether another thread holds the import lock of this module."""
    reference = sys.modules["_frozen_importlib"]._module_locks.get(name)
    return getattr(reference and reference(), "owner", None) not in (None, get_ident())


def direct_subclasses(cls: type) -> list[type]:
    """Unlike `cls.__subclasses__()`, this works for metaclasses too."""
    return type.__subclasses__(cls)


def package_of(name: str) -> str:
    """The top-level package of a dotted name."""
    return name.partition(".")[0]


def prefixes(names: Sequence[str]) -> list[str]:
    """`a`, `a.b`, `a.b.c` for the names a, b, c."""
    return [".".join(names[:end]) for end in range(1, len(names) + 1)]


def find_spec(
    name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
) -> ModuleSpec | None:
    """What an import would find. Unlike `importlib.util.find_spec`, it imports no parent."""
    for finder in sys.meta_path:
        # The import hook offers its real findings under another name: a stub does not exist.
        find = getattr(finder, "find_beside", None) or getattr(finder, "find_spec", None)
        spec: ModuleSpec | None = find(name, path, target) if find else None
        if spec is not None:
            return spec
    return None


def spec_of(name: str) -> ModuleSpec | None:
    """The spec of a dotted name, without importing the packages on its way."""
    top, *rest = name.split(".")
    spec = find_spec(top)
    for part in rest:
        folders = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(folders)) if folders else None
    return spec


def is_importable(name: str) -> bool:
    """Whether a real module of this dotted name is imported or could be. Stubs do not count."""
    module = sys.modules.get(name)
    if module is not None and not isinstance(module, StubModule):
        spec = namespace(module).get("__spec__")
        if spec is not None and spec.name == name and spec.origin:
            return True
    spec = spec_of(name)
    if spec is None or spec.submodule_search_locations is None or spec.origin:
        return spec is not None
    from glob import escape, iglob

    # Any folder imports as a namespace package, a `wandb` of logs too.
    patterns = ("*.py", "*.so", "*/*.py")
    roots = map(escape, spec.submodule_search_locations or ())
    return any(any(iglob(f"{root}/{pattern}")) for root in roots for pattern in patterns)
