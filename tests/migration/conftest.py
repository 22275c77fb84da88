import pytest


@pytest.fixture
def lib(project):
    project.modules(
        up="",
        up__mod="""
            def f(): return "f"
            def g(): return "g"
            def h(): return "h"
            Optional = None
            class C:
                def m(self): return "m"
        """,
        user="from up.mod import f, Optional, f as renamed",
        ours="",
        ours__fixes="""
            from up.mod import f
            def new(): return "new"
            def other(): return "other"
            def a_wrapper(original): return lambda *args: f"a({original(*args)})"
            def b_decorator(original): return lambda *args: f"b({original(*args)})"
        """,
    )
    return project
