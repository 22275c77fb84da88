import pytest

FIXES = """
    def new(): return "new"
    def other(): return "other"
    def a(original): return lambda *args: f"a({original(*args)})"
    def b(original): return lambda *args: f"b({original(*args)})"
    def tagged(original, *, tag="none"): return lambda *args: f"{tag}({original(*args)})"
"""


@pytest.fixture
def lib(project):
    """A project with `up.mod.f` and `up.mod.g` to patch, and `fixes` to patch them with."""
    project.modules(
        up="",
        up__mod="""
            def f(): return "f"
            def g(): return "g"
            LIMIT = 1
            TABLE = {"key": f, 2: "two"}
        """,
        fixes=FIXES,
    )
    return project
