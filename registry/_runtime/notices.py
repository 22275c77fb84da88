"""The warnings that a plan deserves as it is applied."""

import os
import sys
from collections.abc import Iterable

from registry._binding.core.binding import Activation
from registry._binding.core.locate import Locator
from registry._errors import ConstraintError, suggest
from registry._log import listed, warn, warn_once
from registry._model import Patch, split_path
from registry._modules import prefixes, spec_in_use
from registry._plan.plan import Plan
from registry._plan.request import Request


def announce(plan: Plan) -> None:
    untested: dict[str, list[str]] = {}
    for decision in plan.decisions:
        patch = decision.patch
        # An assumed version can be the cause of a skip only under `not`.
        matters = decision.state == "pending" or any("not" in block for block in patch.blocks())
        if decision.assumptions and matters:
            warn(f"{patch.label()}: {' '.join(decision.assumptions)}")
        for sentence in decision.untested:
            untested.setdefault(sentence, []).append(patch.id)
    for sentence, ids in untested.items():
        warn_once(f"{sentence}. These patches are applied all the same: {', '.join(ids)}.")
    _warn_of_main(plan)


def check_in_time(patch: Patch) -> None:
    if late := [name for name in patch.before_import if sys.modules.get(name) is not None]:
        text = (
            f"{patch.label()}: it comes too late for {', '.join(late)}. Apply it before that "
            "import, or start the program with `patch-registry run`."
        )
        if patch.required:
            raise ConstraintError(text)
        warn(text)


def warn_of_process_wide(of_model: list[Activation], all_: Iterable[Activation]) -> None:
    """Name the patches that `on=` had to leave out, unless the whole process has them."""
    in_process = {(one.patch.file, one.patch.id) for one in all_ if one.live and not one.scope}
    patches = [one.patch for one in of_model if one.needs_the_process]
    patches = [patch for patch in patches if (patch.file, patch.id) not in in_process]
    if patches:
        hints = dict.fromkeys(patch.hint.strip() for patch in patches if patch.hint)
        ids = listed([patch.id for patch in patches])
        advice = " ".join(hints) or "Apply them without on=, for the whole process."
        warn(f"these cannot be kept to one model, and are skipped: {ids}. {advice}")


def warn_of_unreached(of_model: list[Activation], locator: Locator) -> None:
    """Name the objects whose calls go past what `on=` has just bound."""
    for activation in of_model:
        for declared in activation.bindings:
            for binding in declared.own_parts():
                if binding.is_bound() and (detail := binding.state(locator).detail):
                    warn(f"{activation.patch.label()}: {detail}.")


def check_overrides(request: Request, rulers: Iterable[Request]) -> None:
    """A user's manifest may override a package that it does not include, and so cannot check."""
    for ruler in rulers:
        for id_ in ruler.overrides.keys() - request.declared.keys():
            if id_.partition("/")[0] == request.name:
                near = suggest(id_, request.declared)
                warn_once(f"{ruler.who()}: there is no patch {id_!r} to override.{near}")


def _warn_of_main(plan: Plan) -> None:
    """The script that is being run is not the module of its name, which a patch waits for."""
    main = _main_file()
    if not main.endswith(".py"):
        return
    for patch in plan.to_bind:
        for target in patch.targets:
            for module in prefixes(split_path(target.path)[0][:-1]):
                if module != "__main__" and main.endswith(f"/{module.replace('.', '/')}.py"):
                    warn(
                        f"{patch.label(target)}: this process runs {module} as `__main__`, which "
                        "the patch does not reach. Import it from a launcher instead."
                    )


def _main_file() -> str:
    if spec := spec_in_use("__main__"):
        return str(spec.origin)
    if sys.argv[:1] == ["-m"]:  # Python is still starting, and has not looked for the module
        return f"/{sys.orig_argv[-len(sys.argv)].removeprefix('-m').replace('.', '/')}.py"
    return os.path.realpath(sys.argv[0]) if sys.argv and os.path.isfile(sys.argv[0]) else ""
