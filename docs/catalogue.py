"""Writes catalogue.md from the bundled manifest."""

import re
from pathlib import Path

from registry._manifest import load
from registry._manifest.document import dump

PAGE = Path(__file__).with_suffix(".md")


def text(prose):
    return re.sub(r"([\\`*_\[\]<>|])", r"\\\1", " ".join(prose.split()))


def declaration(target):
    """A target's keys, as the manifest has them, but for the digests."""
    keys = {target.action: target.replacement}
    if target.action == "edit":
        keys["edit"] = [
            {"find": old, "with": new, "count": n} for old, new, n in target.replacement
        ]
    if target.using:
        keys["using"] = dict(target.using)
    if target.like:
        keys["like"] = target.like
    if target.variants:
        keys["variants"] = list(dict.fromkeys(target.variants.values()))
    if target.when:
        keys["when"] = target.when
    return keys


def section(patch, profiles):
    holders = ", ".join(f"`{p.name}`" for p in profiles if patch.id in p.patches)
    declared = {
        "when": patch.when,
        "env": dict(patch.env),
        "targets": {target.path: declaration(target) for target in patch.targets},
    }
    return (
        f"## {patch.id}\n\n{text(patch.reason)}\n\n"
        f"- Profile: {holders}\n"
        f"- Verified on: {text(patch.verified)}\n"
        f"- Remove when: {text(patch.remove_when)}\n"
        f"- Upstream: <{patch.upstream}>\n\n"
        f"```yaml\n{dump({key: value for key, value in declared.items() if value})}```\n"
    )


def render():
    manifest = load("builtin")
    head = "# Catalogue of fixes\n\nGenerated from `patches.yaml` by `make generated`.\n"
    sections = (section(patch, manifest.profiles.values()) for patch in manifest.patches.values())
    return "\n".join([head, *sections])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
