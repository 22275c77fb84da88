"""Writes the table of families in transformers.md, from the installed Transformers."""

import re
from collections import defaultdict
from pathlib import Path

import transformers

from registry._manifest import load
from registry._tools.upgrade.upstream import Upstream

PAGE = Path(__file__).with_name("transformers.md")
MARK = "<!-- `make generated` writes the rest of this page. -->\n"
MODELS = Path(transformers.__file__).parent / "models"
COLUMNS = {"npu-rms-norm": "Norm", "npu-rotary": "Rotary", "npu-swiglu": "Gated MLP"}


def classes_of(family, module):
    """The text of each class in a modeling file, with its decorators."""
    source = (MODELS / family / f"{module}.py").read_text(encoding="utf-8")
    found = re.finditer(r"^(?:@.*\n)*class (\w+).*\n(?:[ )].*\n|\n)*", source, re.MULTILINE)
    return {match[1]: match[0] for match in found}


def is_of_the_kind(family, module, name):
    """Whether a match that has no kernel is one of these layers at all."""
    if name.endswith(("MLP", "Mlp", "Merger")):
        text = classes_of(family, module).get(name, "")
        return bool(re.search(r"gate_proj|gate_up_proj|chunk\(2", text)) and " * " in text
    return not name.startswith("_") and not name.endswith("LayerNorm")


def survey():
    """For each family and column: whether each of its definitions has a kernel."""
    manifest = load("builtin")
    upstream = Upstream(manifest)
    table = defaultdict(lambda: defaultdict(list))
    for patch, column in COLUMNS.items():
        for target in manifest.patches[patch].targets:
            if not target.like:
                continue
            for path, unlike in upstream.family(target).matches.items():
                family, module, name = path.split(".")[2:5]
                if not unlike or is_of_the_kind(family, module, name):
                    table[family]["Experts" if name.endswith("Experts") else column].append(
                        not unlike
                    )
    for file in MODELS.glob("*/modeling_*.py"):
        family = file.parent.name
        for name, text in classes_of(family, file.stem).items():
            if name.endswith("Experts") and family != "llama4":
                table[family]["Experts"].append("@use_experts_implementation" in text)
    return table


def has_gelu(family):
    """Going by the defaults of its text model's config."""
    if family not in transformers.CONFIG_MAPPING:
        return False
    kind = transformers.CONFIG_MAPPING[family]
    kind = kind.sub_configs.get("text_config", kind)
    names = ("hidden_act", "hidden_activation")
    return any("gelu" in str(getattr(kind, name, "")) for name in names)


def cell(definitions):
    if not definitions:
        return ""
    if all(definitions):
        return "yes"
    return f"{sum(definitions)} of {len(definitions)}" if any(definitions) else "no"


def render():
    table = survey()
    columns = [*COLUMNS.values(), "Experts"]
    everything = [one for row in table.values() for listed in row.values() for one in listed]
    lines = [
        f"In Transformers {transformers.__version__}, {sum(everything)} of the {len(everything)} "
        "definitions of these layers have a kernel.\n",
        f"| Family | {' | '.join(columns)} |",
        "|---" * (len(columns) + 1) + "|",
    ]
    for family, row in sorted(table.items()):
        cells = {column: cell(row[column]) for column in columns}
        if any(row["Gated MLP"]) and has_gelu(family):
            cells["Gated MLP"] = "GELU"
        lines.append(f"| `{family}` | {' | '.join(cells.values())} |")
    head = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return head + MARK + "\n" + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
