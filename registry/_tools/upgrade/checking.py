"""Checks patches against one set of packages."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from registry._bundle import BUILTIN_MANIFEST
from registry._manifest.lockfile import Lock, LockedTarget, lock_path, read
from registry._model import Manifest, Patch, Target
from registry._source.definition import Definition, define
from registry._source.things import Absent, Unknown
from registry._tools.upgrade import compare, ranges
from registry._tools.upgrade.diffs import LockedSource
from registry._tools.upgrade.locking import entry_for
from registry._tools.upgrade.replacements import check_replacement, undeclared_options
from registry._tools.upgrade.report import STATES, Assessment, CheckResult, Finding, Row, Weight
from registry._tools.upgrade.upstream import Upstream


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
        self._options = set(manifest.options).union(
            *(profile.options for profile in manifest.profiles.values())
        )
        self._created = {
            target.path: patch.id
            for patch in manifest.patches.values()
            for target in patch.targets
            if target.create or target.action == "module"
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
            report.rows += [
                self._row(patch, target)
                for target in patch.targets
                if not given_only or self._upstream.is_given(target.path)
            ]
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

    def _row(self, patch: Patch, target: Target) -> Row:
        upstream = self._upstream
        found, origin = upstream.define(target), upstream.origin(target.path)
        now = entry_for(found, origin)
        own = self._lock.targets.get(target.path) if self._lock else None
        locked = own or self._included_lock(patch).targets.get(target.path)
        conditions = ranges.conditions(patch, target)
        excluded = ranges.exclusion(conditions, upstream.version)
        source = self._locked_source if found.known and not excluded else None
        if source and locked and not locked.unannotated and not compare.same_code(locked, now):
            locked = source.completed(target, locked)
        lacking = any(
            upstream.version(name) is None and asked != ["absent"]
            for name, asked in ranges.packages(conditions).items()
        )
        theirs = self._assess(patch, target, found, now, locked, lacking)
        if locked and not own and theirs.weight == Weight.CHANGED:
            theirs = replace(theirs, weight=Weight.ADVICE)  # another project's baseline
        ours = check_replacement(
            upstream.reader_for(patch),
            target,
            found,
            self._options,
            partly_installed=lacking or (found.is_uninstalled and not target.create),
        )
        assessments = [theirs, ours] if ours else [theirs]
        state = max((assessment.state for assessment in assessments), key=STATES.index)
        details = [one.detail for one in assessments if one.state != "ok" or state == "ok"]
        weight = max(assessment.weight for assessment in assessments)
        fits: bool | None = state != "missing" and weight < Weight.MISSING
        if fits and found.kind == "unknown" and theirs.state == "unknown":
            fits = None
        if excluded:
            details.append(f"Not applied here: {excluded}.")
            weight = Weight.NONE
        diff = None
        if source and locked and theirs.state in ("changed", "signature"):
            diff = source.diff(target, locked, found.text, origin)
        return Row(
            patch=patch.id,
            target=target.path,
            state=state,
            detail=" ".join(filter(None, details)),
            weight=weight,
            upstream=theirs.state,
            fits=fits,
            in_range=not excluded,
            package=origin.package,
            version=origin.version,
            diff=diff,
            bundled=patch.file == BUILTIN_MANIFEST != self._manifest.file,
        )

    def _assess(
        self,
        patch: Patch,
        target: Target,
        found: Definition,
        now: LockedTarget,
        locked: LockedTarget | None,
        lacking: bool,
    ) -> Assessment:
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
            return self._uninstalled(patch, target, obstacle, locked, lacking)
        return compare.when_unknown(obstacle, now, locked)

    def _uninstalled(
        self,
        patch: Patch,
        target: Target,
        obstacle: Unknown,
        locked: LockedTarget | None,
        lacking: bool,
    ) -> Assessment:
        """The target's own package is nowhere: on another machine, dropped, or misspelt."""
        upstream = self._upstream
        if locked and locked.package and upstream.would_hold(locked.package, target.path):
            cause = f"{locked.package} no longer has the module {obstacle.uninstalled}"
            return compare.when_absent(target, Absent(None, "", cause), locked, "")
        if target.create and not lacking and (locked is None or locked.kind == "absent"):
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
            found = define(self._upstream.reader_for(patch), name)
            if isinstance(found.obstacle, Absent):
                detail = f"Its condition calls {name}, but {found.obstacle.cause}."
                yield Finding(patch.id, "bad-call", detail, Weight.MISSING)
            elif lack := undeclared_options(found, self._options):
                yield Finding(patch.id, "bad-call", f"Its condition {name} {lack}", Weight.CHANGED)

    def _outgrown(self, patch: Patch, given_only: bool) -> Iterator[Finding]:
        locked = {**self._included_lock(patch).packages, **(self._lock or Lock()).packages}
        subjects = [("Its", patch.when)]
        subjects += [(f"For {target.path}, the", target.when) for target in patch.targets]
        for subject, when in subjects:
            for name, version, specifier in ranges.unmet(when, self._upstream.version):
                if given_only and not self._upstream.gives(name):
                    continue
                if ranges.outgrown(version, specifier):
                    # Locking on a version beyond the range accepts that the patch rests there.
                    before = ranges.comparable(locked.get(canonicalize_name(name)))
                    accepted = before and ranges.outgrown(before, specifier)
                    detail = (
                        f"{subject} range {name} {specifier} is outgrown by {version}. "
                        "Widen it, or remove what is no longer needed."
                    )
                    weight = Weight.ADVICE if accepted else Weight.CHANGED
                    yield Finding(patch.id, "outgrown", detail, weight)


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
