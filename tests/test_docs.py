"""The manual's examples, run page by page in one folder.

A block that starts with `# name.py` or `# name.yaml` is a file. Other Python runs. In a console
block the commands run, and the other lines must be in their output. A block after
`<!-- fragment -->` needs a user's own objects or a package index: its Python is only compiled, and
its imports from `registry` are made.
"""

import os
import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- fragment -->\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
WITH_EXAMPLES = [page for page in PAGES if re.search("```(python|console)", page.read_text())]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(project, page):
    env = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    for fragment, language, code in BLOCK.findall(page.read_text()):
        if file := re.match(r"# ([\w/]+\.(py|yaml))\n", code):
            project.write(file[1], code)
        elif language == "python" and fragment:
            compile(code, page.name, "exec")
            project.python(
                "\n".join(re.findall(r"^from registry[^(\n]*(?:\([^)]*\))?", code, re.M))
            )
        elif language == "python":
            project.python(code)
        elif language == "console" and not fragment:
            lines = code.splitlines()
            script = " && ".join(line[2:] for line in lines if line.startswith("$ "))
            result = project.run("sh", "-c", script, env=env)
            for line in (line for line in lines if not line.startswith("$ ")):
                assert line in result.stdout + result.stderr


def anchor_of(heading):
    """As GitHub makes it: in lower case, without punctuation, and with hyphens for spaces."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w/.]+\.md)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
        assert anchor in ("", *map(anchor_of, headings))


def test_catalogue_is_in_step_with_the_manifest():
    """`make generated` rewrites it."""
    catalogue = runpy.run_path(ROOT / "docs/catalogue.py")
    assert catalogue["PAGE"].read_text() == catalogue["render"]()
