import logging
import shutil
import sys
from argparse import Namespace
from dataclasses import dataclass
from enum import Enum

import pytest

import registry
from registry._plan import device
from registry._versions import satisfies


@pytest.fixture
def decide(project):
    def plan(when, **arguments):
        project.manifest(f"patches:\n  fix:\n    when: {when}\n    env: {{FLAG: 1}}")
        return registry.plan(**arguments)["fix"]

    return plan


@pytest.mark.parametrize(
    ("version", "specifier", "met"),
    [
        ("2.6.0a0+nv25", ">=2.6", True),
        ("2.6.0a0+nv25", "<2.6", False),
        ("2.6.0.dev1", ">=2.6.0rc1", False),
        ("2.7.1.post4", "==2.7.1", True),
        ("2.7.1.post4", "<=2.7.1", True),
        ("2.7.1.post4", "!=2.7.1", False),
        ("2.7.1.post4", ">=2.7.1.post5", False),
        ("2.7.1.post4", "2.7.1.post4", True),
        ("2.7.1+cpu", "==2.7.1+cu128", False),
        ("2.10.3", "2.10", True),
        ("2.1.0", "2.10", False),
        ("2.10.0", "2.1", False),
    ],
)
def test_version_rules(version, specifier, met):
    assert satisfies(version, specifier) is met


@pytest.mark.parametrize(("version", "state"), [("2.10.1", "pending"), ("2.1.0", "skipped")])
def test_unquoted_bare_version_from_metadata(project, decide, version, state):
    project.write(f"my_lib-{version}.dist-info/METADATA", f"Name: my-lib\nVersion: {version}\n")
    assert decide("{packages: {My.Lib: 2.10}}").state == state


def test_package_without_metadata_is_never_skipped_in_silence(project, decide, monkeypatch):
    project.write("mega/core/__init__.py", "raise SystemExit")
    assert decide("{packages: {mega-core: absent}}").state == "skipped"
    assert "has no metadata" in decide("{packages: {mega-core: '>=1'}}").detail
    with pytest.warns(registry.PatchWarning, match="PATCH_REGISTRY_VERSIONS"):
        assert registry.apply().report["fix"].state == "applied"
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", "other=1, mega_core=0.9")
    assert registry.plan()["fix"].detail == "mega-core is 0.9 (needs >=1)"


def test_stub_meets_no_constraint(decide):
    registry.register_patch("stubbed.op", create_dummy=True)
    registry.apply(lazy=False)
    assert "stubbed" in sys.modules
    assert decide("{packages: {stubbed: '*'}}").state == "skipped"
    assert decide("{packages: {stubbed: absent}}").state == "pending"


@pytest.mark.parametrize(
    ("nodes", "variables", "expected"),
    [
        ([], {}, "cpu"),
        (["davinci_manager", "nvidiactl"], {}, "cpu"),
        (["davinci3"], {}, "npu"),
        (["davinci0"], {"ASCEND_RT_VISIBLE_DEVICES": "0,1"}, "npu"),
        (["davinci0"], {"ASCEND_RT_VISIBLE_DEVICES": ""}, "cpu"),
        (["nvidia0"], {}, "cuda"),
        (["nvidia0"], {"CUDA_VISIBLE_DEVICES": "GPU-8932f937"}, "cuda"),
        (["nvidia0"], {"CUDA_VISIBLE_DEVICES": "-1"}, "cpu"),
        (["nvidia0"], {"PATCH_REGISTRY_DEVICE": "NPU"}, "npu"),
    ],
)
def test_device_from_stand_in_device_files(project, monkeypatch, nodes, variables, expected):
    monkeypatch.setattr(device, "_DEVICE_FOLDER", str(project.root))
    for name in ("ASCEND_RT_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for node in nodes:
        project.write(node)
    assert device.device() == expected


@pytest.mark.parametrize(
    ("when", "met"),
    [
        ("{device: [cuda, npu], soc: 'Ascend910B*'}", True),
        ("{device: cpu}", False),
        ("{not: {soc: 'Ascend910*'}}", False),
        ("{any: [{device: cpu}, {python: '>=3.10'}]}", True),
        ("{any: [{device: cpu}, {python: '<3'}]}", False),
        ("{env: {PATCH_REGISTRY_DEVICE: npu}}", True),
        ("{env: {NOT_SET: 1}}", False),
        ("{options: {size: 2}}", True),
        ("{options: {size: {gt: 1, le: 2}}}", True),
        ("{options: {size: {lt: 2}}}", False),
        ("{options: {size: {ne: 2}}}", False),
        ("{options: {size: true, off: false}}", True),
        ("{options: {algo: [a, b]}}", True),
        ("{options: {algo: {not_in: [a, b]}}}", False),
    ],
)
def test_conditions(decide, monkeypatch, when, met):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "npu")
    monkeypatch.setenv("PATCH_REGISTRY_SOC", "Ascend910B3")
    report = decide(when, options={"size": "2", "algo": "a", "off": "False"})
    assert report.state == ("pending" if met else "skipped")
    assert report.detail


@dataclass(slots=True)
class Arguments:
    size: int = 2

    @property
    def device(self):
        raise SystemExit("a property that nobody asked for was read")


@pytest.mark.parametrize("options", [Namespace(size=2), Arguments()])
def test_options_from_objects(decide, options):
    assert decide("{options: {size: 2}}", options=options).state == "pending"


def test_option_that_nobody_gave(decide):
    with pytest.raises(registry.ConstraintError, match=r"option 'size'\. Did you mean 'sise'"):
        decide("{options: {size: 2}}", options={"sise": 2})


def test_required_patch_is_an_error_with_its_hint(project):
    project.manifest("""
        patches:
          fix: {required: true, hint: Install it., when: {packages: {nope: "*"}}, env: {A: b}}
    """)
    with pytest.raises(registry.ConstraintError, match=r"nope is not installed.*Install it."):
        registry.apply()


def test_call_is_made_by_apply_and_not_by_plan(project, decide):
    project.modules(checks="def needed(*, size): return size > 1")
    assert "apply will ask" in decide("{call: checks.needed}").detail
    assert "checks" not in sys.modules
    assert registry.apply(options={"size": 1}).report["fix"].state == "skipped"
    assert registry.apply(options={"size": 2}).report["fix"].state == "applied"


def test_target_with_its_own_condition(lib):
    lib.targets("up.mod.f: fixes.new", "up.mod.h: {replace: fixes.new, when: {python: '<3'}}")
    report = registry.apply(lazy=False).report["fix"]
    assert (report.state, [t.state for t in report.targets]) == ("applied", ["applied", "skipped"])


def test_enable_and_disable(project, monkeypatch, states):
    project.manifest("""
        profiles: {default: {patches: [a, b]}}
        patches: {a: {env: {A: 1}}, b: {enabled: false, env: {B: 1}}, c: {env: {C: 1}}}
    """)
    assert states(registry.plan()) == {"a": "pending", "b": "disabled"}
    expected = {"a": "disabled", "b": "pending", "c": "pending"}
    assert states(registry.plan(enable=["b", "c"], disable="a")) == expected
    monkeypatch.setenv("PATCH_REGISTRY_ENABLE", "b, c")
    monkeypatch.setenv("PATCH_REGISTRY_DISABLE", "a")
    assert states(registry.plan()) == expected


def test_registered_condition_is_validated(project):
    with pytest.raises(registry.ManifestError, match="Did you mean 'device'"):
        registry.register_patch("json.dumps", print, when={"devise": "npu"})
    registry.register_patch("json.dumps", print, when={"python": "<3"})
    assert registry.apply().report["json.dumps"].state == "skipped"


@pytest.mark.parametrize(("rank", "summaries"), [("0", 1), ("1", 0)])
def test_summary_on_rank_0_and_failures_on_all(lib, monkeypatch, caplog, rank, summaries):
    monkeypatch.setenv("RANK", rank)
    caplog.set_level(logging.INFO, "registry")
    lib.targets("up.mod.f: fixes.new")
    registry.apply()
    with pytest.raises(registry.ManifestError):
        registry.apply("absent")
    assert [record.levelname for record in caplog.records] == ["INFO"] * summaries + ["ERROR"]


def test_changed_signature_warns_or_with_strict_fails(lib):
    lib.targets("up.mod.f: {wrap: fixes.a}")
    assert lib.cli("lock").returncode == 0
    lib.write("up/mod.py", "def f(extra=1): return 'f'")
    with pytest.raises(registry.TargetError, match="extra"):
        registry.apply(lazy=False, strict=True)
    with pytest.warns(registry.PatchWarning, match=r"up.mod.f.*extra"):
        assert registry.apply(lazy=False).report["fix"].state == "applied"


def test_enum_option_matches_by_name(decide):
    options = {"backend": Enum("Backend", ["flash", "fused"]).flash}
    assert decide("{options: {backend: flash}}", options=options).state == "pending"


def test_folder_without_code_is_no_package(project, decide):
    project.write("apex/README.md")
    assert decide("{packages: {apex: absent}}").state == "pending"


@pytest.mark.parametrize("text", ["OFF", "Off", "No", "FALSE", "0", ""])
def test_texts_that_mean_no(project, text):
    project.manifest("patches: {a: {when: {options: {fused: true}}, env: {A: '1'}}}")
    report = registry.plan(options={"fused": text})
    assert ("a" in report, "b" in report, report["a"].state) == (True, False, "skipped")


def test_chip_is_named_whatever_its_driver_logs(project):
    project.write(
        "driver.c",
        """
        #include <stdio.h>
        const char *aclrtGetSocName(void) {
            printf("[WARN] \\xff no newline");
            fflush(stdout);
            return "Ascend910B3";
        }
        __attribute__((destructor)) static void end(void) { puts("[INFO] finalized"); }
        """,
    )
    if not shutil.which("cc"):
        pytest.skip("the stand-in for the driver needs a C compiler")
    project.run("cc", "-shared", "-fPIC", "-o", "libascendcl.so", "driver.c").check_returncode()
    project.manifest("patches: {a: {when: {soc: Ascend910B3}, env: {A: '1'}}}")
    variables = {"PATCH_REGISTRY_DEVICE": "npu", "LD_LIBRARY_PATH": str(project.root)}
    assert "pending   a: the chip is Ascend910B3" in project.cli("plan", env=variables).stdout


@pytest.mark.parametrize(
    ("test", "given", "is_met"),
    [
        ("'8.1'", "8.1", True),
        ("'8.1'", "8.10", False),
        ("['8.1', '9']", "8.10", False),
        ("{ne: '8.1'}", "8.10", True),
        ("{not_in: ['8.1']}", "8.10", True),
        ("2", "2", True),
        ("'2'", 2, True),
    ],
)
def test_text_is_a_number_only_beside_a_number(project, test, given, is_met):
    project.manifest(f"patches: {{fix: {{when: {{options: {{kit: {test}}}}}, env: {{A: b}}}}}}")
    assert (registry.plan(options={"kit": given})["fix"].state == "pending") == is_met
