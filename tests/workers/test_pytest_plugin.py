import sys

TESTS = """
    import pytest, registry, up

    @pytest.fixture(scope="class")
    def for_the_class():
        with registry.apply("train"):
            yield

    @pytest.mark.patches("train", options={"tag": "marked"})
    def test_marker():
        assert up.f() == "marked(f)"

    @pytest.mark.xfail(strict=True, raises=ZeroDivisionError)
    def test_fixture_in_a_failing_test(patch_registry):
        patch_registry.register_patch("up.g", lambda: 0)
        patch_registry.apply("train")
        1 / up.g()

    @pytest.mark.usefixtures("for_the_class")
    class TestOuter:
        @pytest.mark.patches("train", options={"tag": "inner"})
        def test_switches(self):
            assert up.f() == "inner(f)"

        def test_gets_the_outer_options_back(self):
            assert up.f() == "patched(f)"

    @pytest.mark.parametrize("name", ["f", "g"])
    def test_compat(patch_registry, name):
        registry.compat.MegatronAdaptation.register(f"up.{name}", lambda: "")
        registry.compat.MegatronAdaptation.apply()
        assert len(up.f() + up.g()) == 1

    def test_nothing_is_left():
        assert (up.f(), up.g(), registry.plan().patches) == ("f", "g", [])

    def test_leaks():
        registry.apply("train")

    def test_innocent():
        assert up.f() == "patched(f)"
"""


def test_plugin_reverts_and_reports_leaks(job):
    job.modules(test_theirs=TESTS)
    env = {"PATCH_REGISTRY_MANIFEST": "conf/patches.yaml"}
    result = job.run(sys.executable, "-m", "pytest", "-q", "--strict-markers", env=env)
    assert "8 passed, 1 xfailed" in result.stdout, result.stdout
    report = result.stdout.partition("left patches behind")[2].splitlines()[1:-1]
    assert report == ["test_theirs.py::test_leaks: fix"]
