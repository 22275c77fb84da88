"""Deciding a `when` block."""

import operator
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

import registry._versions as versions
from registry._errors import ConstraintError, describe_cause, suggest
from registry._model import Patch, When
from registry._plan import device
from registry._plan.options import HOW_TO_SET, UNSET, Options, comparable, is_equal_option, is_on

_ORDER = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}
_SIGNS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "ne": "not", "not_in": "none of"}


class Verdict(NamedTuple):
    met: bool | None  # None if it rests on a `call` that was not made
    why: str


class Judge:
    """Decides conditions against this machine and one set of options."""

    def __init__(
        self,
        options: Options,
        ask: Callable[[str], Any] | None,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        self.options = options
        self.ask = ask  # makes a `call`; None when nothing may be imported
        self.environ = environ
        self.assumptions: list[str] = []
        self._installed = cache(versions.installed)
        self._device = cache(device.device)
        self._called: dict[str, Verdict] = {}

    def decide(self, when: When | None) -> Verdict:
        """Cheap tests go first, and the first that is unmet ends the matter."""
        verdicts = []
        for key in ("device", "soc", "python", "packages", "env", "options", "not", "any", "call"):
            if when and key in when:
                verdicts.append(self.test(key, when[key]))
                if verdicts[-1].met is False:
                    break
        return _all_of(verdicts)

    def test(self, key: str, wanted: Any) -> Verdict:
        verdict: Verdict = getattr(self, f"_test_{key}")(wanted)
        return verdict

    def untested(self, patch: Patch) -> Iterator[str]:
        """A sentence for each package of its conditions that is newer than any it was tested on."""
        named = {versions.canonical(n) for when in patch.blocks() for n in when.get("packages", ())}
        for name, newest in patch.tested_up_to.items():
            if versions.canonical(name) not in named:
                continue
            found = self._installed(name)
            if found and found.version and versions.is_past(found.version, newest):
                yield f"{name} {found.version} is newer than any release that was tried ({newest})"

    def _test_device(self, wanted: list[str]) -> Verdict:
        here = self._device()
        return _verdict(here in wanted, f"the device is {here}", " or ".join(wanted))

    def _test_soc(self, patterns: list[str]) -> Verdict:
        chip = device.soc()
        met = chip is not None and any(fnmatchcase(chip.lower(), p.lower()) for p in patterns)
        fact = f"the chip is {chip}" if chip else "there is no Ascend chip"
        return _verdict(met, fact, " or ".join(patterns))

    def _test_python(self, specifier: str) -> Verdict:
        version = ".".join(map(str, sys.version_info[:3]))
        return _verdict(versions.satisfies(version, specifier), f"Python is {version}", specifier)

    def _test_packages(self, packages: Mapping[str, str]) -> Verdict:
        return _all_of([self._test_package(*requirement) for requirement in packages.items()])

    def _test_package(self, name: str, specifier: str) -> Verdict:
        found = self._installed(name)
        if found is None:
            wanted = "it" if specifier == "*" else specifier
            return _verdict(specifier == "absent", f"{name} is not installed", wanted)
        fact = f"{name} is {found.version or 'importable'}"
        if specifier in ("absent", "*"):
            return _verdict(specifier == "*", fact, "it absent")
        remedy = f"Set PATCH_REGISTRY_VERSIONS={name}=<version>."
        if found.version is None:
            self.assumptions.append(
                f"{name} is importable but has no metadata, so {specifier} counts as met. {remedy}"
            )
            return Verdict(True, fact)
        try:
            return _verdict(versions.satisfies(found.version, specifier), fact, specifier)
        except ValueError:
            raise ConstraintError(f"{fact}, which is no PEP 440 version. {remedy}") from None

    def _test_env(self, variables: Mapping[str, str]) -> Verdict:
        verdicts = []
        for name, wanted in variables.items():
            value = self.environ.get(name)
            fact = f"${name} is {'unset' if value is None else repr(value)}"
            verdicts.append(_verdict(value == wanted, fact, repr(wanted)))
        return _all_of(verdicts)

    def _test_options(self, tests: Mapping[str, Any]) -> Verdict:
        return _all_of([self._test_option(*test) for test in tests.items()])

    def _test_option(self, name: str, test: Any) -> Verdict:
        given = self.options.get(name)
        if given is UNSET:
            near = suggest(name, {*self.options.given, *self.options.defaults} - {name})
            raise ConstraintError(f"its condition needs the option {name!r}.{near} {HOW_TO_SET}")
        fact = f"option {name} is {given!r}"

        def is_among(values: list[Any]) -> bool:
            return any(is_equal_option(given, value) for value in values)

        if isinstance(test, list):
            return _verdict(is_among(test), fact, f"one of {test}")
        if isinstance(test, bool):
            return _verdict(is_on(given) == test, fact, repr(test))
        if not isinstance(test, Mapping):
            return _verdict(is_among([test]), fact, repr(test))
        met = True
        for sign, operand in test.items():
            if sign not in _ORDER:
                met &= not is_among(operand if sign == "not_in" else [operand])
                continue
            try:
                met &= bool(_ORDER[sign](comparable(given), operand))
            except TypeError:
                raise ConstraintError(f"{fact}, but its condition needs a number.") from None
        return _verdict(met, fact, " and ".join(f"{_SIGNS[s]} {v!r}" for s, v in test.items()))

    def _test_not(self, when: When) -> Verdict:
        met, why = self.decide(when)
        if met is None:
            return Verdict(None, why)
        return Verdict(False, f"{why}, which it excludes") if met else Verdict(True, "")

    def _test_any(self, choices: list[When]) -> Verdict:
        verdicts = []
        for when in choices:
            verdict = self.decide(when)
            if verdict.met:
                return verdict
            verdicts.append(verdict)
        undecided = next((verdict for verdict in verdicts if verdict.met is None), None)
        return undecided or Verdict(False, "; and ".join(verdict.why for verdict in verdicts))

    def _test_call(self, reference: str) -> Verdict:
        if self.ask is None:
            return Verdict(None, f"only if {reference}() is true, which apply will ask")
        if reference not in self._called:
            try:
                met = bool(self.ask(reference))
            except Exception as error:
                cause = describe_cause(error)
                raise ConstraintError(f"its condition {reference} failed: {cause}") from error
            self._called[reference] = Verdict(met, f"{reference}() is {str(met).lower()}")
        return self._called[reference]


def _verdict(met: bool, fact: str, wanted: str) -> Verdict:
    return Verdict(True, fact) if met else Verdict(False, f"{fact} (needs {wanted})")


def _all_of(verdicts: list[Verdict]) -> Verdict:
    for outcome in (False, None):
        if reasons := [verdict.why for verdict in verdicts if verdict.met is outcome]:
            return Verdict(outcome, "; ".join(reasons))
    return Verdict(True, ", ".join(filter(None, dict.fromkeys(v.why for v in verdicts))))
