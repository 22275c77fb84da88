"""Checks patches against one set of packages."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.utils import canonicalize_name

from registry._bundle import BUILTIN_MANIFEST
from registry._manifest.lockfile import Lock, LockedTarget, entry_of, lock_path, read
from registry._model import Manifest, Patch, Target
from registry._patterns import is_pattern
from registry._source.reader.definition import Definition, define
from registry._source.reader.families import Family
from registry._source.reader.reader import Reader
from registry._source.reader.things import Absent, Unknown
from registry._tools.upgrade import compare, families, ranges
from registry._tools.upgrade.diffs import LockedSource
from registry._tools.upgrade.edits import check_edits
from registry._tools.upgrade.imports import ImportCheck
from registry._tools.upgrade.locking import entry_for
from registry._tools.upgrade.replacements import (
    check_replacement,
    check_using,
    undeclared_options,
    unless_accepted,
)
from registry._tools.upgrade.report import (
    STATES,
    Assessment,
    CheckResult,
    Finding,
    Row,
    State,
    Weight,
)
from registry._tools.upgrade.upstream import Upstream


class _Case(NamedTuple):
    """One target of one patch, with what the lock and its conditions say of it."""

    patch: Patch
    target: Target
    locked: LockedTarget | None
    borrowed: bool  # the entry is from the lock of an included manifest
    excluded: str | None  # why the versions rule it out
    lacking: bool  # its conditions ask for a package that is not here


class Checker:
    def __init__(
        self,
        manifest: Manifest,
        upstream: Upstream,
        lock: Lock | None,
        locked_source: LockedSource | None = None,
    ) -> None:
        self._manifest = manifest
        self._upstream = upstream
        self._lock = lock
        self._locked_source = locked_source
        self._included: dict[str, Lock] = {}
        self._import_checks: dict[Reader, ImportCheck] = {}
        self._options = set(manifest.options).union(
            *(profile.options for profile in manifest.profiles.values())
        )
        self._created = {
            target.path: patch.id
            for patch in manifest.patches.values()
            for target in patch.targets
            if target.create or target.action == "module"
        }
        self._replaced = {
            target.path
            for patch in manifest.patches.values()
            for target in patch.targets
            if target.action in ("replace", "value")
        }

    def check(self, patches: Sequence[Patch], *, given_only: bool = False) -> CheckResult:
        """With `given_only`, targets that the release has no bearing on are left out."""
        release = next(iter(self._upstream.releases), None)
        report = CheckResult(
            release.given if release else None,
            release.label if release else "installed packages",
            locked=self._lock is not None,
        )
        for patch in patches:
            for target in patch.targets:
                if not given_only or self._upstream.bears_on(target):
                    report.rows += self._rows(self._case(patch, target))
            report.findings += self._outgrown(patch, given_only)
            report.findings += self._bad_calls(patch)
            report.findings += _untidy(self._manifest, patch)
        return report

    def _included_lock(self, patch: Patch) -> Lock:
        """The lock of the manifest that a patch is included from, which binding falls back on."""
        if patch.file is None or patch.file == self._manifest.file:
            return Lock()
        if patch.file not in self._included:
            self._included[patch.file] = read(lock_path(patch.file)) or Lock()
        return self._included[patch.file]

    def _case(self, patch: Patch, target: Target) -> _Case:
        version, conditions = self._upstream.version, ranges.conditions(patch, target)
        own = entry_of((self._lock or Lock()).targets, target.path, target.like)
        locked = own or entry_of(self._included_lock(patch).targets, target.path, target.like)
        lacking = any(
            version(name) is None and asked != ["absent"]
            for name, asked in ranges.packages(conditions).items()
        )
        excluded = ranges.exclusion(conditions, version)
        return _Case(patch, target, locked, locked is not own, excluded, lacking)

    def _rows(self, case: _Case) -> list[Row]:
        """A pattern has a row for each match, and one for itself if there is more to say."""
        family = self._upstream.family(case.target)
        if family is None:
            return [self._plain_row(case)]
        if not is_pattern(case.target.path):
            rows = [self._plain_row(case, family)]
        else:
            whole = self._pattern_row(case, family)
            rows = [whole] if whole.state != "ok" or (whole.detail and whole.in_range) else []
            if not family.obstacle:
                rows += (self._match_row(case, *match) for match in family.matches.items())
            for row in rows:
                row.pattern = case.target.path
        for row in rows:
            row.reference = family.reference
        return rows

    def _plain_row(self, case: _Case, family: Family | None = None, *, ours: bool = True) -> Row:
        """Without `ours`, the replacement is not looked at."""
        upstream, target, locked = self._upstream, case.target, case.locked
        found, origin = upstream.define(target), upstream.origin(target.path)
        now = entry_for(found, origin)
        source = self._locked_source if found.known and not case.excluded else None
        if source and locked and not locked.unannotated and not compare.same_code(locked, now):
            locked = source.completed(target, locked)
        own = self._assess(case._replace(locked=locked), found, now)
        has_changed = own.state in ("changed", "signature")
        unlike = family and not family.obstacle and family.matches.get(target.path)
        faults = self._faults(case, found) if ours else []
        if unlike:
            own, faults = _unlike(unlike), []
        elif target.action == "edit" and (misfit := check_edits(upstream.reader, target, found)):
            faults.append(misfit)
        elif target.action == "edit" and has_changed:
            own = Assessment(own.state, f"{own.detail} The edit still fits.", Weight.ADVICE)
        theirs = [own]
        if family and not found.is_uninstalled:
            theirs += self._of_family(case, family)
        row = self._row(case, theirs, faults, family)
        if row.fits and found.kind == "unknown" and own.state == "unknown":
            row.fits = None
        if source and locked and has_changed and row.state != "unlike":
            row.diff = source.diff(target, locked, found.text, origin)
        return row

    def _pattern_row(self, case: _Case, family: Family) -> Row:
        upstream, target, locked = self._upstream, case.target, case.locked
        theirs = []
        start = None if family.matches or family.unread else upstream.define(target)
        if start and isinstance(start.obstacle, Unknown) and start.is_uninstalled:
            absence = self._uninstalled(case, start.obstacle)
            if absence.state == "unknown" and absence.weight == Weight.CHANGED:
                detail = absence.detail.removeprefix("Cannot tell: ")
                absence = Assessment("missing", detail, Weight.MISSING)
            theirs.append(absence)
        else:
            if start:
                absent = Absent(None, "", "No module defines anything that it matches")
                theirs.append(compare.when_absent(target, absent, locked, ""))
            theirs += (*self._of_family(case, family), *families.unread(family))
        # The matches of `like` take the reference's calls. Others are checked one by one.
        model = define(upstream.reader, target.like) if target.like else Definition("unknown")
        faults = self._faults(case, model) if target.like else []
        row = self._row(case, theirs or [Assessment("ok", "")], faults, family)
        if row.fits and row.upstream == "unknown" and not family.members:
            row.fits = None
        if not (start and start.is_uninstalled):
            row.joined, row.left = families.moves(family, locked)
        source = None if case.excluded else self._locked_source
        if source and locked and target.like and family.reference not in (None, locked.reference):
            reference = target._replace(path=target.like)
            row.diff = source.diff(reference, locked, model.text, upstream.origin(target.like))
        return row

    def _match_row(self, whole: _Case, path: str, unlike: str | None) -> Row:
        target = whole.target._replace(path=path)
        case = whole._replace(target=target)
        if unlike:
            return self._row(case, [_unlike(unlike)], [])
        if target.like:
            misfit = None
            if target.action == "edit":
                misfit = check_edits(self._upstream.reader, target, self._upstream.define(target))
            return self._row(case, [Assessment("ok", "")], [misfit] if misfit else [])
        case = self._case(case.patch, target)
        if whole.locked and not case.locked:
            case = case._replace(
                locked=whole.locked._replace(kind="absent"), borrowed=whole.borrowed
            )
        is_overruled = target.action in ("replace", "value") and path in self._replaced
        return self._plain_row(case, ours=not is_overruled)

    def _of_family(self, case: _Case, family: Family) -> list[Assessment]:
        may_be_elsewhere = case.lacking or case.target.optional
        if bad := families.bad_reference(family, may_be_elsewhere=may_be_elsewhere):
            return [bad]
        if family.matches and (self._lock or case.locked):
            return list(families.drift(case.target, family, case.locked))
        return []

    def _faults(self, case: _Case, found: Definition) -> list[Assessment]:
        """What is amiss with the patch's own code."""
        reader, target = self._upstream.reader_for(case.patch), case.target
        partly = case.lacking or (found.is_uninstalled and not target.create)
        accepted = (case.locked and case.locked.renamed) or ()
        faults = check_replacement(reader, target, found, self._options, partly_installed=partly)
        faults = [unless_accepted(fault, accepted) for fault in faults]
        variants = dict.fromkeys(target.variants.values())
        unknown = Definition("unknown")  # a variant need not take the calls of the reference
        for name in variants:
            variant = target._replace(replacement=name)
            faults += check_replacement(
                reader, variant, unknown, self._options, partly_installed=partly
            )
        for name in filter(None, (target.import_path, *variants, *target.using.values())):
            faults += self._failing_imports(case.patch, name)
        if not faults:
            return list(check_using(reader, target, partly_installed=partly))
        # Of two that weigh the same, one that locking cannot accept goes first.
        return [max(faults, key=lambda fault: (fault.weight, not fault.renamed))]

    def _failing_imports(self, patch: Patch, name: str) -> list[Assessment]:
        reader = self._upstream.reader_for(patch)
        if reader not in self._import_checks:
            self._import_checks[reader] = ImportCheck(reader, self._created, self._upstream.tops)
        return list(self._import_checks[reader].failures(name, patch.file))

    def _row(
        self,
        case: _Case,
        theirs: list[Assessment],
        ours: list[Assessment],
        family: Family | None = None,
    ) -> Row:
        bundled = case.patch.file == BUILTIN_MANIFEST != self._manifest.file
        if case.borrowed:  # another project's baseline
            theirs = [
                replace(one, weight=Weight.ADVICE) if one.weight == Weight.CHANGED else one
                for one in theirs
            ]
        if untested := family and families.untested(case.target, family):
            weight = Weight.ADVICE if bundled else Weight.CHANGED
            theirs = [*theirs, Assessment("changed", untested, weight)]
        assessments = list(dict.fromkeys(theirs + ours))
        state = _worst(assessments)
        details = [one.detail for one in assessments if one.state != "ok" or state == "ok"]
        weight = max(assessment.weight for assessment in assessments)
        is_passed_over = untested or any(one.state == "unlike" for one in theirs)
        fits = state != "missing" and weight < Weight.MISSING and not is_passed_over
        if case.excluded:
            details.append(f"Not applied here: {case.excluded}.")
            weight = Weight.NONE
        origin = self._upstream.origin(case.target.path)
        return Row(
            patch=case.patch.id,
            target=case.target.path,
            state=state,
            detail=("\n" if family else " ").join(filter(None, details)),
            weight=weight,
            upstream=_worst(theirs),
            fits=fits,
            in_range=not case.excluded,
            package=origin.package,
            version=origin.version,
            bundled=bundled,
        )

    def _assess(self, case: _Case, found: Definition, now: LockedTarget) -> Assessment:
        target, locked = case.target, case.locked
        obstacle = compare.vanished(found, locked) or found.obstacle
        if obstacle is None:
            return compare.when_found(found, now, locked, self._lock is not None)
        if not found.known and (creator := self._creator(target)):
            detail = f"Cannot tell: patch {creator!r} supplies it at run time."
            return Assessment("unknown", detail, Weight.UNKNOWN)
        if isinstance(obstacle, Absent):
            hint = self._upstream.homes.hint(target.path, obstacle)
            return compare.when_absent(target, obstacle, locked, hint)
        if obstacle.uninstalled and f"{target.path}.".startswith(f"{obstacle.uninstalled}."):
            return self._uninstalled(case, obstacle)
        return compare.when_unknown(obstacle, now, locked)

    def _uninstalled(self, case: _Case, obstacle: Unknown) -> Assessment:
        """The target's own package is nowhere: on another machine, dropped, or misspelt."""
        upstream, patch, target, locked = self._upstream, case.patch, case.target, case.locked
        if locked and locked.package and upstream.would_hold(locked.package, target.path):
            cause = f"{locked.package} no longer has the module {obstacle.uninstalled}"
            return compare.when_absent(target, Absent(None, "", cause), locked, "")
        if target.create and not case.lacking and (locked is None or locked.kind == "absent"):
            return compare.when_absent(target, Absent(None, "", obstacle.cause), None, "")
        assessment = Assessment("unknown", f"Cannot tell: {obstacle.cause}.", Weight.UNKNOWN)
        if locked or target.optional or upstream.releases or ranges.conditions(patch, target):
            return assessment
        advice = "Check the spelling, name its package under 'when', or lock it with --against."
        return replace(assessment, detail=f"{assessment.detail} {advice}", weight=Weight.CHANGED)

    def _creator(self, target: Target) -> str | None:
        """The patch that makes a name which upstream's source does not have."""
        if target.create:
            return None
        for path, patch in self._created.items():
            if target.path.startswith(f"{path}.") or (
                target.path == path and target.action != "module"
            ):
                return patch
        return None

    def _bad_calls(self, patch: Patch) -> Iterator[Finding]:
        for name in (block["call"] for block in patch.blocks() if "call" in block):
            for failure in self._failing_imports(patch, name):
                yield Finding(patch.id, "bad-call", failure.detail, failure.weight)
            found = define(self._upstream.reader_for(patch), name)
            if isinstance(found.obstacle, Absent):
                detail = f"Its condition calls {name}, but {found.obstacle.cause}."
                yield Finding(patch.id, "bad-call", detail, Weight.MISSING)
            elif lack := undeclared_options(found, self._options):
                yield Finding(patch.id, "bad-call", f"Its condition {name} {lack}", Weight.CHANGED)

    def _outgrown(self, patch: Patch, given_only: bool) -> Iterator[Finding]:
        locked = {**self._included_lock(patch).packages, **(self._lock or Lock()).packages}
        # A bound on a target's own `when` picks among the patch's targets, and is meant.
        for name, version, specifier in ranges.unmet(patch.when, self._upstream.version):
            if given_only and not self._upstream.gives(name):
                continue
            if ranges.outgrown(version, specifier) and not ranges.was_tried(patch, name, version):
                # Locking on a version beyond the range accepts that the patch rests there.
                before = ranges.comparable(locked.get(canonicalize_name(name)))
                accepted = before and ranges.outgrown(before, specifier)
                detail = (
                    f"Its range {name} {specifier} is outgrown by {version}. "
                    "Widen it, or remove what is no longer needed."
                )
                weight = Weight.ADVICE if accepted else Weight.CHANGED
                yield Finding(patch.id, "outgrown", detail, weight)


def _worst(assessments: Sequence[Assessment]) -> State:
    return max((assessment.state for assessment in assessments), key=STATES.index)


def _unlike(difference: str) -> Assessment:
    return Assessment("unlike", f"It is unlike the reference, and is not patched: {difference}.")


def _untidy(manifest: Manifest, patch: Patch) -> Iterator[Finding]:
    if patch.file == BUILTIN_MANIFEST != manifest.file:
        return  # not the user's to edit
    if not (patch.reason or "").strip():
        yield Finding(patch.id, "no-reason", "It has no reason. Say why upstream needs it.")
    profiles = manifest.profiles.values()
    # The patches of a file without profiles all apply, whatever profiles it includes.
    organised = any(profile.file in (manifest.file, patch.file) for profile in profiles)
    if organised and not any(patch.id in profile.patches for profile in profiles):
        yield Finding(patch.id, "no-profile", "It is in no profile. Add it to one, or remove it.")
