"""What a process selected, described in a way that does not depend on what it has imported."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from typing import Any

import registry._versions as versions
from registry._model import Patch, Target, split_path
from registry._modules import prefixes
from registry._plan.options import UNSET, comparable, keyword_only
from registry._plan.plan import Plan
from registry._plan.registration import name_of
from registry._source.reader.definition import define
from registry._source.reader.finder import Finder
from registry._source.reader.reader import Reader
from registry._source.reader.things import Scope
from registry._workers.state import can_travel


def describe_process(plans: Sequence[tuple[Plan, bool]]) -> dict[str, str]:
    """Facts by name, such as `package torch`: `2.7.1`. Each plan comes with whether it failed."""
    facts: dict[str, str] = {}
    packages: set[str] = set()
    modules: set[str] = set()
    order: dict[str, None] = {}
    models = list(dict.fromkeys(plan.request.scope for plan, _ in plans if plan.request.scope))
    for plan, failed in plans:
        reader, scope = reader_for(plan), plan.request.scope
        # The ranks of a pipeline hold different layers, so only the order tells their models.
        on_model = f" on model {models.index(scope) + 1}" if scope else ""
        for decision in (decision for decision in plan.decisions if decision.state == "pending"):
            patch = decision.to_bind
            subject = f"patch {patch.id!r}{on_model}"
            order[patch.id] = None
            facts[subject] = "failed" if failed else "selected"
            facts.update((f"{subject}, ${name}", value) for name, value in patch.env.items())
            # A default counts as it came out, whether this rank set it or inherited it.
            for name in decision.patch.env_defaults:
                facts[f"{subject}, ${name}"] = os.environ.get(name, "unset")
            layers: dict[str, list[str]] = {}  # registry.compat stacks several on one path
            for target in patch.targets:
                what = _describe_replacement(target.replacement, target.import_path, reader)
                layers.setdefault(target.path, []).append(f"{target.action} {what}")
                facts[f"{subject}, target {target.path}"] = ", ".join(layers[target.path])
                for name, reference in target.using.items():
                    facts[f"{subject}, using {name}"] = _describe_replacement(
                        None, reference, reader
                    )
                if target.like:
                    facts[f"{subject}, like of {target.path}"] = target.like
                for digest, variant in target.variants.items():
                    facts[f"{subject}, variant {digest}"] = _describe_replacement(
                        None, variant, reader
                    )
                for name in _parameters(target, reader):
                    facts[f"{subject}, option {name}"] = _show(
                        plan.options[patch.package].get(name)
                    )
                names = split_path(target.path)[0]
                modules.add(names[0])
                packages.add("-".join(names[:2]))
            packages.update(name for when in patch.blocks() for name in when.get("packages", ()))
    for name in packages | _distributions(modules):
        if (found := versions.installed(name)) and found.version:
            facts[f"package {versions.canonical(name)}"] = found.version
    return facts | {"order": ", ".join(order)}


def reader_for(plan: Plan) -> Reader:
    return Reader(Finder(first=list(plan.local_modules.values())))


def option_names(patch: Patch, reader: Reader) -> set[str]:
    """The options that a patch's conditions and wrappers read."""
    names = {name for target in patch.targets for name in _parameters(target, reader)}
    for when in patch.blocks():
        names.update(when.get("options", ()))
        if "call" in when:
            names |= _parameters(Target("", "wrap", when["call"]), reader)
    return names


def _distributions(modules: set[str]) -> set[str]:
    """The packages that provide these top-level modules, such as ms-swift for `swift`."""
    named = {name for name in modules if (found := versions.installed(name)) and found.version}
    providers = metadata.packages_distributions() if modules - named else {}  # takes a second
    return named.union(*(providers.get(name, ()) for name in modules - named))


def _parameters(target: Target, reader: Reader) -> set[str]:
    """A wrapper's keyword-only parameters. A named one is read, not imported."""
    if target.action != "wrap":
        return set()
    if not target.import_path:
        return set(keyword_only(target.replacement))
    signatures = define(reader, target.import_path).signatures
    parameters = (parameter for one in signatures for parameter in one.parameters.values())
    return {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}


def _describe_replacement(replacement: Any, import_path: str | None, reader: Reader) -> str:
    if isinstance(replacement, staticmethod | classmethod | property):
        inner = replacement.fget if isinstance(replacement, property) else replacement.__func__
        return f"{type(replacement).__name__}({_describe_replacement(inner, None, reader)})"
    if isinstance(replacement, partial):
        parts = (replacement.func, *replacement.args, *sorted(replacement.keywords.items()))
        return f"partial({', '.join(_describe_replacement(part, None, reader) for part in parts)})"
    if not (import_path or callable(replacement)):
        return _show(replacement)
    if name := import_path or name_of(replacement):
        # Whole files, where it is named and where it is defined: its helpers count too.
        things = (t for p in prefixes(name.split("."))[-2:] for t in reader.resolve(p))
        scopes = (getattr(thing, "scope", thing) for thing in things)
        texts = dict.fromkeys(scope.module.text for scope in scopes if isinstance(scope, Scope))
        return f"{name} (source {_digest(''.join(texts))})"
    kind = replacement if hasattr(replacement, "__qualname__") else type(replacement)
    return f"{kind.__qualname__} (code {_digest(repr(_code(kind)))})"


def _code(value: Any) -> Any:
    """What a function or class that has no importable name does, free of addresses and paths."""
    if isinstance(value, type):
        return [(name, _code(member)) for name, member in vars(value).items() if callable(member)]
    code = getattr(value, "__code__", value)
    if hasattr(code, "co_code"):
        return code.co_code, code.co_names, [_code(constant) for constant in code.co_consts]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else _show(value)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _show(value: Any) -> str:
    if value is UNSET:
        return "unset"
    value = comparable(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return repr(value) if can_travel(value) else f"a {type(value).__name__}"
