import pytest


@pytest.fixture
def frameworks(project):
    """`alpha` wraps `up.f` and `beta` wraps `up.g`, under the same ids, when they are imported."""
    project.modules(up="def f(): return 'f'\ndef g(): return 'g'")
    for name, target in (("alpha", "up.f"), ("beta", "up.g")):
        project.write(
            f"{name}/__init__.py",
            f"""
            import registry
            own = registry.Registry()
            own.apply(manifest="{name}:npu/patches.yaml")
            """,
        )
        project.write(
            f"{name}/fix.py",
            """
            def tagged(original, *, tag): return lambda: f"{tag}({original()})"
            def new(): return __package__
            """,
        )
        project.manifest(
            f"""
            name: {name}
            options: {{tag: {name}}}
            profiles: {{default: {{patches: [fast, timeout]}}}}
            patches:
              fast: {{targets: {{{target}: {{wrap: {name}.fix.tagged}}}}}}
              timeout: {{env: {{SOME_TIMEOUT: {{default: {name}}}}}}}
            """,
            f"{name}/npu/patches.yaml",
        )
    project.write("job.py", "import alpha, beta, up\nprint(up.f(), up.g())")
    yield project
    from registry._runtime.ledger import ledger

    ledger.drop(ledger.whole_history())
