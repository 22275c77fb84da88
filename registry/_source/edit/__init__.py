"""From a function and its edits to the code that it is to run."""
