import pytest


@pytest.fixture
def job(project):
    """Profile `train` wraps `up.f` with the option `tag`. Its fixes lie beside the manifest."""
    project.modules(up="def f(): return 'f'\ndef g(): return 'g'")
    project.write(
        "conf/fixes.py",
        """
        def new(): return "new"
        def tagged(original, *, tag): return lambda: f"{tag}({original()})"
        """,
    )
    project.manifest(
        """
        options: {tag: patched}
        profiles: {train: {patches: [fix]}, broken: {patches: [broken]}, more: {patches: [more]}}
        patches:
          fix: {targets: {up.f: {wrap: fixes.tagged}}}
          broken: {targets: {up.missing: fixes.new}}
          more: {when: {device: cpu}, targets: {up.g: fixes.new}}
        """,
        "conf/patches.yaml",
    )
    return project
