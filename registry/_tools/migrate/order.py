"""Following the calls between functions, to give each registration its order and all its guards."""

from collections.abc import Iterator
from pathlib import Path

from registry._tools.migrate.calls import Call, Site
from registry._tools.migrate.guards import conjoin

Steps = list[tuple[Path, Call | Site]]


def in_running_order(steps: Steps) -> list[tuple[Path, Call]]:
    """Each registration once for every way to it. Its `function` becomes where that starts."""
    bodies: dict[str, Steps] = {}
    for file, step in steps:
        bodies.setdefault(step.function, []).append((file, step))
    registering = {step.function for _, step in steps if isinstance(step, Call)}
    sites = [step for _, step in steps if isinstance(step, Site)]
    while callers := {site.function for site in sites if site.callee in registering} - registering:
        registering |= callers
    called = {site.callee for site in sites if site.callee != site.function}
    entered: set[str] = set()

    def walk(function: str, outer: Site, chain: tuple[str, ...]) -> Iterator[tuple[Path, Call]]:
        entered.add(function)
        for file, step in bodies[function]:
            when, doubt = conjoin([outer.when, step.when]), outer.doubt or step.doubt
            if isinstance(step, Call):
                yield file, step._replace(function=chain[0], when=when, doubt=doubt)
            elif step.callee in registering and step.callee not in chain:
                inner = step._replace(when=when, doubt=doubt)
                yield from walk(step.callee, inner, (*chain, step.callee))

    found: list[tuple[Path, Call]] = []
    # Those that nothing calls start the walks. Any left after them only call each other.
    for function in sorted(
        (name for name in bodies if name in registering), key=called.__contains__
    ):
        if function not in entered:
            found += walk(function, Site(0, "", function, {}, None), (function,))
    return found
