"""A YAML file as plain data, with the line of every key.

It is built from parser events. A YAML loader would lose lines, keep the last of two equal keys,
read 2.10 as 2.1, and recurse or expand aliases without limit.
"""

import re
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import yaml

from registry._errors import ManifestError

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 1_000_000  # with aliases expanded

Path = tuple[str | int, ...]
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_QUOTE = 'Put quotes around it, as in torch: ">=2.6".'
_UNQUOTED = re.compile(
    r"(?<=: )((?:[<>!=~]=?\s*\d[\w.*+]*\s*,?\s*)*[<>!=~]=?\s*\d[\w.*+]*|\*(?!\w))"
)
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+\Z")  # YAML 1.1 misses 1e-5
_LOOKALIKES = {
    "\t": "a tab",
    "```": "a Markdown fence",
    "\xa0": "a no-break space",
    "\u3000": "a full-width space",
    "\uff1a": "a full-width colon",
    "\uff0c": "a full-width comma",
    "\u201c": "a curly quote",
}


class Problem(NamedTuple):
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.text}"


class _Node(NamedTuple):
    """Only what is needed of an event. Keeping those makes the collector slow on large files."""

    kind: str  # plain, quoted, list or mapping
    content: Any  # the text, or the children: for a mapping key, value, key, value
    line: int
    tag: str | None
    size: int = 1
    depth: int = 1


class Document:
    """`data` and its `problems`. A file that cannot be parsed at all raises ManifestError."""

    def __init__(self, file: str, text: str | None = None) -> None:
        self.file = file
        self.problems: list[Problem] = []
        self._lines: dict[Path, int] = {}
        self._scalars = yaml.SafeLoader("")
        self._source = re.split(r"\r\n?|\n", self._read() if text is None else text)
        root = self._parse()
        self.data = None if root is None else self._convert(root, (), typed=text is not None)

    def line(self, path: Path) -> int:
        """The line of a key or item, or of the nearest one around it."""
        while path and path not in self._lines:
            path = path[:-1]
        return self._lines.get(path, 1)

    def where(self, *path: str | int) -> str:
        return f"{self.file}:{self.line(path)}"

    def complain(self, path: Path, text: str) -> None:
        self._complain(self.line(path), text)

    def lookalike(self, line: int) -> str:
        """A sentence on a character of this line that looks like YAML's own but is not."""
        text = self._source[line - 1] if line <= len(self._source) else ""
        found = next((name for char, name in _LOOKALIKES.items() if char in text), None)
        return f" Line {line} has {found}, which YAML does not take for syntax." if found else ""

    def _complain(self, line: int, text: str) -> None:
        self.problems.append(Problem(self.file, line, text))

    def _fatal(self, line: int, text: str) -> ManifestError:
        self._complain(line, text)
        return ManifestError("\n".join(map(str, self.problems)))

    def _read(self) -> str:
        try:
            with open(self.file, "rb") as stream:
                chunks = iter(partial(stream.read, 2**16), b"")
                content = b"".join(islice(chunks, MAX_BYTES // 2**16 + 1))
            if len(content) > MAX_BYTES:
                raise self._fatal(1, f"the file is over the size limit of {MAX_BYTES >> 20} MiB.")
            return content.decode("utf-8-sig")
        except OSError as error:
            raise ManifestError(f"{self.file}: cannot read it: {error.strerror}.") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise self._fatal(line, "the file is not UTF-8 text. Save it as UTF-8.") from None

    def _parse(self) -> _Node | None:
        while True:
            try:
                return self._compose("\n".join(self._source))
            except yaml.MarkedYAMLError as error:
                marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
                lines = [min(mark.line + 1, len(self._source)) for mark in marks] or [1]
                if len(self.problems) >= 20 or not any(map(self._quote_specifier, lines)):
                    near = (*lines, max(lines[0] - 1, 1))
                    line = next((line for line in near if self.lookalike(line)), lines[0])
                    start = f" ({error.context}, from line {lines[-1]})" if error.context else ""
                    text = f"invalid YAML: {error.problem}{start}.{self.lookalike(line)}"
                    raise self._fatal(line, text) from None
            except yaml.reader.ReaderError as error:
                code = error.character if isinstance(error.character, int) else ord(error.character)
                line = next((n for n, s in enumerate(self._source, 1) if chr(code) in s), 1)
                text = f"the control character U+{code:04X} cannot be in YAML. Save it as UTF-8."
                raise self._fatal(line, text) from None

    def _quote_specifier(self, line: int) -> bool:
        """Report an unquoted specifier and quote it, so that the rest of the file gets checked."""
        text = self._source[line - 1]
        match = _UNQUOTED.search(text)
        if match:
            self._complain(line, f"YAML cannot read the unquoted {match[0]}. {_QUOTE}")
            self._source[line - 1] = f'{text[: match.start()]}"{match[0]}"{text[match.end() :]}'
        return match is not None

    def _compose(self, text: str) -> _Node | None:
        children: list[_Node] = []
        stack: list[tuple[Any, list[_Node]]] = []
        anchors: dict[str, _Node] = {}
        values = 0
        event: Any
        for event in yaml.parse(text, _Parser):
            line = event.start_mark.line + 1
            if isinstance(event, yaml.ScalarEvent):
                node = _Node("quoted" if event.style else "plain", event.value, line, event.tag)
            elif isinstance(event, yaml.CollectionStartEvent):
                stack.append((event, children))
                children = []
                if len(stack) > MAX_DEPTH:
                    raise self._fatal(line, f"nesting is over the limit of {MAX_DEPTH} levels.")
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                kind = "list" if isinstance(event, yaml.SequenceEndEvent) else "mapping"
                size, depth = 1, 1
                for child in children:
                    size, depth = size + child.size, max(depth, child.depth + 1)
                content, (event, children) = tuple(children), stack.pop()
                node = _Node(kind, content, event.start_mark.line + 1, event.tag, size, depth)
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise self._fatal(line, f"the alias *{event.anchor} has no anchor before it.")
                node = anchors[event.anchor]
                values += node.size - 1
            else:
                continue
            values += 1
            if values > MAX_VALUES or node.depth > MAX_DEPTH:
                limits = f"{MAX_VALUES:,} values and {MAX_DEPTH} levels of nesting"
                raise self._fatal(line, f"with aliases expanded, it is over the limit of {limits}.")
            if event.anchor:
                anchors[event.anchor] = node
            children.append(node)
        roots = [root for root in children if root.content != ""]
        if len(roots) > 1:
            raise self._fatal(roots[1].line, "a manifest is one YAML document. Use `include:`.")
        return roots[0] if roots else None

    def _convert(self, node: _Node, path: Path, *, typed: bool) -> Any:
        """Scalars stay as written, except in options and values, where YAML's types count."""
        if node.tag and node.tag != "tag:yaml.org,2002:str":
            if node.tag.startswith("!=") and self._quote_specifier(node.line):
                return node.tag
            tag = node.tag.replace("tag:yaml.org,2002:", "!!")
            self._complain(node.line, f"the tag {tag} is not allowed: a manifest is plain data.")
        if isinstance(node.content, str):
            return self._scalar(node, typed=typed)
        if node.kind == "list":
            self._lines.update(((*path, i), child.line) for i, child in enumerate(node.content))
            return [self._convert(c, (*path, i), typed=typed) for i, c in enumerate(node.content)]
        merged: dict[Any, Any] = {}
        own: dict[Any, Any] = {}
        for key, value in zip(node.content[::2], node.content[1::2], strict=True):
            if not isinstance(key.content, str):
                self._complain(key.line, "a key must be plain text.")
                continue
            name = self._scalar(key, typed=True) if "value" in path[2:] else key.content
            if name == "<<":
                sources = self._convert(value, path, typed=typed)
                for source in reversed(sources) if isinstance(sources, list) else [sources]:
                    if isinstance(source, dict):
                        merged.update(source)
                    else:
                        self._complain(key.line, "`<<` merges mappings only.")
            elif name in own:
                first = self._lines[(*path, name)]
                self._complain(key.line, f"duplicate key {name!r} (first on line {first}).")
            else:
                self._lines[(*path, name)] = key.line
                is_data = typed or (name in ("options", "value") and len(path) != 1)
                own[name] = self._convert(value, (*path, name), typed=is_data)
        return {**merged, **own}

    def _scalar(self, node: _Node, *, typed: bool) -> Any:
        text = node.content
        if node.kind == "quoted" or node.tag:
            return text
        if text in ("", "~", "null", "Null", "NULL"):
            return None
        if not typed:
            return text
        if _EXPONENT.match(text):
            return float(text)
        tag = self._scalars.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        # Dates, 1:30 and 007 are text to everyone but YAML 1.1.
        if not tag.endswith(("bool", "int", "float")) or re.search(r":|^[-+]?0([\d_]|[xb]_)", text):
            return text
        try:
            return self._scalars.construct_object(yaml.ScalarNode(tag, text))
        except ValueError:
            raise self._fatal(node.line, "the number has too many digits. Quote it.") from None


class Lines(str):
    """Text that `dump` prints line by line."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, None)
_Dumper.add_representer(
    Lines, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|")
)


def dump(data: Any) -> str:
    """YAML that a Document reads back as the same data."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
