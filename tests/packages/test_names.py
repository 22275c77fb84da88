"""Finding a package's manifest, and naming its patches and profiles."""

import sys

import pytest

import registry

BOTH = 'include: ["alpha:npu/patches.yaml", "beta:npu/patches.yaml"]\n'


def test_two_packages_with_the_same_names_are_included_and_not_imported(frameworks, states):
    frameworks.manifest(f"""{BOTH}profiles: {{mine: {{extends: [alpha/default, beta/default]}}}}
patches: {{beta/fast: {{enabled: false}}}}""")
    assert states(registry.plan("mine")) == {
        "alpha/fast": "pending",
        "alpha/timeout": "pending",
        "beta/fast": "disabled",
        "beta/timeout": "pending",
    }
    assert "alpha" not in sys.modules


def test_each_package_keeps_its_own_default_of_an_option(frameworks):
    frameworks.manifest(BOTH)
    registry.apply()
    import up

    assert (up.f(), up.g()) == ("alpha(f)", "beta(g)")


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("", {"profile": "default"}),
        ("", {"disable": "fast"}),
        ("profiles: {mine: {patches: [fast]}}", {}),
        ("patches: {fast: {enabled: false}}", {}),
    ],
)
def test_short_name_serves_unless_it_is_ambiguous(frameworks, text, arguments):
    frameworks.manifest(f'include: "alpha:npu/patches.yaml"\n{text}')
    assert "alpha/fast" in registry.plan(**arguments)
    frameworks.manifest(BOTH + text)
    with pytest.raises(registry.ManifestError, match=r"ambiguous. Write 'alpha/\w+' or 'beta/"):
        registry.plan(**arguments)


def test_files_that_a_package_includes_are_part_of_it(frameworks):
    frameworks.manifest("name: gamma\ninclude: [part.yaml]", "alpha/whole.yaml")
    frameworks.manifest("patches: {x: {env: {A: a}}}", "alpha/part.yaml")
    assert list(registry.plan(manifest="alpha:whole.yaml")) == ["gamma/x"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gamma:patches.yaml", "there is no package 'gamma'"),
        ("alpha:patches.yaml", "the package 'alpha' in .* has no file patches.yaml"),
    ],
)
def test_absent_package_or_file(frameworks, name, message):
    frameworks.manifest(f'include: ["{name}"]')
    for manifest in (name, None):
        with pytest.raises(registry.ManifestError, match=message):
            registry.apply(manifest=manifest)
    assert not registry.status().patches


def test_file_with_a_colon_in_its_name_is_a_file(frameworks):
    frameworks.manifest("patches: {x: {env: {A: a}}}", "alpha:old.yaml")
    assert list(registry.plan(manifest="alpha:old.yaml")) == ["x"]


def test_variable_may_name_anothers_patch_and_a_near_miss_is_a_warning(frameworks, monkeypatch):
    monkeypatch.setenv("PATCH_REGISTRY_DISABLE", "beta/fast,alpha/fsat")
    with pytest.warns(registry.PatchWarning, match="Did you mean 'alpha/fast'") as caught:
        report = registry.plan(manifest="alpha:npu/patches.yaml")
    assert (report["alpha/fast"].state, len(caught)) == ("pending", 1)


def test_explain_takes_a_short_id(frameworks):
    shown = frameworks.cli("explain", "timeout", "-m", "alpha:npu/patches.yaml").stdout
    assert "id: alpha/timeout" in shown
    assert "default: alpha" in shown
