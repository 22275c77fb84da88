"""`run --audit` and `--compare`: what the patches did, across all processes of a command."""
