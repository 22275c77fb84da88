"""Declarative, validated and reversible monkey patches."""
