"""Parsing other people's source."""

import ast
import warnings


def parse(source: str | bytes, file: str = "<unknown>") -> ast.Module:
    """As `ast.parse`, but it warns of nothing, and every refusal is a SyntaxError."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # upstream's bad escapes are not the user's to mend
        try:
            return ast.parse(source, file)
        except (ValueError, RecursionError, MemoryError) as error:  # a null byte, or deep nesting
            raise SyntaxError(str(error) or "it is nested too deeply") from None
