import json
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

import registry
from registry._bundle import BUILTIN_MANIFEST
from registry._manifest import load
from registry._manifest.schema import json_schema

ROOT = Path(__file__).parents[2]
EVERY_FIELD = Path(__file__).with_name("manifest-v1.yaml")


def problems(project, text):
    project.manifest(text)
    with pytest.raises(registry.ManifestError) as caught:
        registry.apply()
    return str(caught.value).splitlines()


def test_schema_file_is_in_step_with_the_models():
    """`make generated` rewrites it."""
    assert json.loads((ROOT / "schemas/patches.schema.json").read_text()) == json_schema()


@pytest.mark.parametrize("file", [BUILTIN_MANIFEST, EVERY_FIELD])
def test_schema_accepts_what_the_loader_accepts(file):
    jsonschema.validate(yaml.safe_load(Path(file).read_text(encoding="utf-8")), json_schema())


def test_version_1_opens_whole():
    manifest = load(EVERY_FIELD)
    patch = manifest.patches["fast-norm"]
    assert manifest.options["size"] == 1
    assert manifest.profiles["train"][1:6] == (
        "What it is for.", ("base",), ("rival",), {"cast": "trainable"}, ("fast-norm",)
    )  # fmt: skip
    assert patch[2:10] == ("Why.", "A link.", "Then.", "There.", "Do so.", True, False, ("flag",))
    assert patch.when == {
        "packages": {"megatron-core": ">=0.15,<0.18", "mindspeed": "*", "apex": "absent"},
        "python": "3.10",
        "device": ["npu"],
        "soc": ["Ascend910B*"],
        "options": {"size": {"gt": 1}, "algo": ["a", "b"], "fusion": True},
        "env": {"USE_FUSION": "1"},
        "call": "my.is_needed",
        "not": {"soc": ["Ascend310*"]},
        "any": [{"device": ["cpu", "cuda"]}, {"options": {"algo": None}}],
    }
    assert [target[:8] for target in patch.targets] == [
        ("m.f", "replace", "my.f", False, False, False, "auto", None),
        ("m.C.g", "wrap", "my.g", False, False, True, "all", {"python": "<4"}),
        ("m.LIMIT", "value", {1: [8, 1e-5, "no"]}, False, False, False, "none", None),
        ("m.TABLE[key]", "replace", "my.f", False, True, False, ("other",), None),
        ("ext.op", "replace", "my.op", True, False, False, "auto", None),
        ("m.old", "module", "my.new", False, False, False, "auto", None),
    ]
    assert manifest.patches["flag"].env == {"SOME_FLAG": "1"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reasn: x", "unknown key 'reasn'. Did you mean 'reason'?"),
        ("targets: {a.c: c.d}", "duplicate key 'targets' (first on line 4)"),
        ("when: {python: >=2.6}", "cannot read the unquoted >=2.6. Put quotes around it"),
        ("when: {python: '=>2.6'}", "'=>2.6' is not a version specifier"),
        ("when: {python: !=2.6 }", "unquoted !=2.6"),
        ("when: {packages: {torch: *}}", "unquoted *"),
        ("when: {device: gpu}", "'gpu' is not cpu, cuda or npu. Did you mean 'cuda'"),
        ("when: {not: {devcie: npu}}", "unknown key 'devcie'. Did you mean 'device'?"),
        ("when: {options: {n: {gte: 1}}}", "unknown test 'gte'"),
        ("when: {options: {n: {gt: many}}}", "`gt` takes a number"),
        ("reason: !!python/object/apply:os.getcwd []", "tag !!python/object/apply:os.getcwd"),
        ("enabled: perhaps", "`enabled` should be true or false, but is 'perhaps'"),
        ("after: [fixx]", "unknown patch 'fixx'. Did you mean 'fix'?"),
        ("after: [fix]", "`after` forms a cycle: fix -> fix"),
        ("reason\uff1a why", "full-width colon"),
    ],
)
def test_problem_in_a_patch(project, line, message):
    found = problems(project, f"patches:\n  fix:\n    targets: {{a.b: c.d}}\n    {line}\n")
    assert any(message in text and text.startswith("patches.yaml:5: ") for text in found), found


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("a.b: 8", "A constant is written {value: ...}"),
        ("a.b: 'c:d'", "Did you mean 'c.d'?"),
        ("a.b: {replace: c.d, wrap: c.d}", "This has replace and wrap"),
        ("a.b: {wrap: c.d, froce: true}", "Did you mean 'force'?"),
        ("a.b: {wrap: c.d, aliases: al}", "Did you mean 'all'?"),
        ("a.b:", "should be a mapping, but is nothing"),
        ("a: c.d", "names no attribute"),
        ("a/b.c: c.d", "is not a path"),
    ],
)
def test_problem_in_a_target(project, target, message):
    (found,) = problems(project, f"patches:\n  fix:\n    targets:\n      {target}\n")
    assert found.startswith("patches.yaml:5: patch 'fix': ")
    assert message in found


def test_all_problems_come_at_once_and_nothing_is_patched(lib):
    from up import mod

    text = """
        profiles:
          default: {patches: [good, baad], extends: [loop]}
          loop: {extends: [default]}
        patches:
          good: {targets: {up.mod.f: fixes.new}}
          bad:
            when:
              packages:
                torch: >=2.6
            target: {a.b: c.d}
          goood: {enabled: false}
    """
    found = "\n".join(problems(lib, text))
    for part in (
        "3: `patches`",
        "forms a cycle",
        "10: YAML cannot",
        "11: patch 'bad': unk",
        "12: ",
    ):
        assert part in found
    assert found.count("\n") == 4
    assert mod.f() == "f"


def test_includes_and_overrides(lib, states):
    lib.manifest(
        """
        options: {size: 1}
        patches:
          kept: {when: {options: {size: 2}}, targets: {up.mod.f: fixes.new}}
          dropped: {targets: {up.mod.g: fixes.new}}
        """,
        "sub/base.yaml",
    )
    lib.manifest("include: [base.yaml]", "sub/other.yaml")
    lib.manifest("""
        include: [builtin, sub/base.yaml, sub/other.yaml]
        options: {size: 2}
        patches: {dropped: {enabled: no}}
    """)
    assert states(registry.plan()) == {"kept": "pending", "dropped": "disabled"}


def test_bad_includes(project):
    project.manifest("include: [patches.yaml]", "other.yaml")
    assert problems(project, "include: [other.yaml, biultin]") == [
        "patches.yaml:2: there is no file biultin to include. Did you mean 'builtin'?",
        "other.yaml:2: the includes form a cycle: patches.yaml -> other.yaml -> patches.yaml.",
    ]


def test_redefining_an_included_patch(project):
    project.targets("a.b: c.d", name="base.yaml")
    (found,) = problems(project, "include: base.yaml\npatches: {fix: {targets: {a.c: c.d}}}")
    assert "already defined at base.yaml:3" in found


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"profile": "trian"}, "no profile 'trian'. Did you mean 'train'"),
        ({"profile": "train", "disable": ["fxi"]}, "no patch 'fxi', which disable names"),
        ({"manifest": "absent.yaml"}, "absent.yaml: cannot read it"),
        ({"profile": "train", "options": ["a"]}, "options must be a mapping"),
    ],
)
def test_bad_requests(project, arguments, message):
    project.manifest("profiles: {train: {}}\npatches: {fix: {targets: {a.b: c.d}}}")
    with pytest.raises(registry.ManifestError, match=message):
        registry.apply(**arguments)


CLEAN = """\
version: 1
patches:
  修复:
    reason: 昇腾上的类型转换
    when: {python: ">=3.10", options: {n: 2}}
    targets:
      a.b: c.d
"""


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n"),
        CLEAN.rstrip(),
        CLEAN.replace("  ", "    "),
        CLEAN.replace("\n", "  # 注释\n\n"),
        f"---\n{CLEAN}...\n",
        f"{CLEAN}---\n",
        CLEAN.replace("version: 1", "version: '1'\nprofiles:"),
        CLEAN.replace("    targets:", "    <<: &same {enabled: true}\n    targets:"),
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    ],
)
def test_files_as_editors_save_them_give_the_same_plan(project, saved):
    expected = registry.plan(manifest=project.write("clean.yaml", CLEAN), options={"n": 2})
    (project.root / "patches.yaml").write_bytes(saved.encode())
    assert registry.plan(options={"n": 2}).to_dict() == expected.to_dict()
    assert expected["修复"].state == "pending"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("gbk"), "3: the file is not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("version: 1".encode("utf-16-le"), "Save it as UTF-8"),
        (CLEAN.replace("    reason", "\treason").encode(), "a tab"),
        (CLEAN.replace("  ", "\xa0\xa0").encode(), "no-break space"),
        (CLEAN.replace('">=3.10"', "\u201c>=3.10\u201d").encode(), "curly quote"),
        (CLEAN.replace("version: 1", "version: 2").encode(), "Upgrade patch-registry"),
        (CLEAN.replace("version: 1\n", "").encode(), "`version: 1` is missing"),
        (f"{CLEAN}---\n{CLEAN}".encode(), "one YAML document"),
        (f"```yaml\n{CLEAN}```".encode(), "Markdown fence"),
        (CLEAN.replace(": 1", ":\xa01").encode(), "1 has a no-break space"),
        (b"", "starts with `version: 1`"),
        (b"options: " + b"[" * 70 + b"]" * 70, "nesting is over the limit of 64"),
        (b"options: " + b"[" * 100_000, "nesting"),
        (b"#" * (16 * 2**20 + 1), "size limit of 16 MiB"),
        (
            b"a0: &a0 [x]\n"
            + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(40)),
            "over the limit of 1,000,000 values",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files_name_the_cause(project, content, cause):
    (project.root / "patches.yaml").write_bytes(content)
    with pytest.raises(registry.ManifestError, match=r"^patches.yaml:\d+: ") as caught:
        registry.plan()
    assert cause in str(caught.value)


def test_lookup_order(project, monkeypatch, states):
    for name in ("patches", "variable", "argument"):
        project.manifest(f"patches: {{{name}: {{env: {{A: b}}}}}}", f"{name}.yaml")
    assert list(states(registry.plan())) == ["patches"]
    monkeypatch.setenv("PATCH_REGISTRY_MANIFEST", "variable.yaml")
    assert list(states(registry.plan())) == ["variable"]
    assert list(states(registry.plan(manifest=Path("argument.yaml")))) == ["argument"]


def test_manifest_with_profiles_but_no_default_warns(project):
    project.manifest("profiles: {train: {patches: fix}}\npatches: {fix: {env: {A: b}}}")
    with pytest.warns(registry.PatchWarning, match="no `default` profile"):
        assert registry.apply().report.patches == []


@pytest.mark.parametrize("regular", [True, False])
def test_own_patches_package_beside_the_manifest_works_with_the_bundled_one(lib, regular):
    if regular:
        lib.write("far/patches/__init__.py")
    lib.write("far/patches/mine.py", "from sibling import TEXT\ndef f(): return TEXT")
    lib.write("far/sibling.py", "TEXT = 'mine'")
    lib.targets("up.mod.f: patches.mine.f", name="far/patches.yaml")
    code = """
        import sys, registry, registry.patches.fsdp2
        path = list(sys.path)
        registry.apply(manifest="far/patches.yaml")
        from up.mod import f
        print(f(), sys.path == path)
    """
    assert lib.python(code) == "mine True"


def test_module_beside_the_manifest_is_not_confused_with_a_namesake(lib):
    lib.write("far/fixes.py", "def new(): pass")
    import fixes

    assert sys.modules["fixes"] is fixes
    with pytest.raises(registry.ReplacementError, match="already imported from"):
        registry.apply(manifest=lib.targets("up.mod.f: fixes.new", name="far/patches.yaml"))


def test_number_too_long_to_read(project):
    project.manifest(f"options: {{a: {'9' * 5000}}}")
    with pytest.raises(registry.ManifestError, match=r"patches\.yaml:2: .*too many digits"):
        registry.plan()


def test_only_the_first_of_many_misspelt_ids_get_suggestions(project):
    project.manifest("patches:\n" + "".join(f"  fix-{n}: {{env: {{A: a}}}}\n" for n in range(50)))
    with pytest.raises(registry.ManifestError) as caught:
        registry.plan(disable=[f"fx-{n}" for n in range(50)])
    assert [str(caught.value).count(text) for text in ("no patch", "Did you mean")] == [50, 20]
