"""`run --audit`: which patches were bound and called, across all processes of a command."""
