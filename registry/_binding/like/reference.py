"""The definition that `like` names."""

from registry._binding.core.binding import Binding
from registry._binding.imports.texts import text_of
from registry._errors import TargetError, suggest
from registry._log import warn_once
from registry._modules import (
    find_spec,
    package_of,
    prefixes,
    spec_in_use,
    spec_of,
)
from registry._source.likeness.digest import Likeness


class Reference:
    """It is read from its file, and not imported. The matches of a pattern share one."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self.code: Likeness | None = None
        self.refusal: str | None = None  # why it cannot serve

    def read_if_installed(self) -> None:
        """Find mistakes early, unless the reference's package may be absent for now."""
        binding = self._binding
        may_come = binding.target.optional or binding.activation.waits_for_absent_package
        if not may_come or find_spec(package_of(binding.target.like or "")):
            self.read()

    def read(self) -> Likeness:
        """Read it once, and hold it against the lock and the references that were tested."""
        if self.code:
            return self.code
        binding, target = self._binding, self._binding.target
        code = self._find(target.like or "")
        if target.locked_reference not in (None, code.digest):
            text = f"{target.like} has changed since it was locked. Run `patch-registry check`."
            binding.note_drift(text)
            warn_once(binding.say(text))
        if target.tested_references and code.digest not in target.tested_references:
            self.refusal = (
                f"{target.like} ({code.digest}) is not one that the patch was tested against"
            )
            patched = "only its variants are" if target.variants else "nothing is"
            warn_once(binding.say(f"{self.refusal}, so {patched} patched."))
        self.code = code
        return code

    def _find(self, path: str) -> Likeness:
        for module in reversed(prefixes(path.split(".")[:-1])):
            if spec := spec_in_use(module) or spec_of(module):
                break
        else:
            raise self._error(f"there is no package {package_of(path)!r}.")
        text, qualname = text_of(spec, module), path.removeprefix(f"{module}.")
        if text is None:
            raise self._error(f"{module} has no Python source.")
        if likeness := text.likeness(qualname):
            return likeness
        near = suggest(qualname, text.definitions()) or " Name the module that defines it."
        raise self._error(f"{module} defines no function or class {qualname!r}.{near}")

    def _error(self, problem: str) -> Exception:
        return self._binding.error(TargetError, f"`like`: {problem}")
