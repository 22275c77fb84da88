"""`watch`: the monkey patches that anybody makes in the processes of a command.

Python tells nobody of a write to a module or a class. So `rewriting` puts a call of `hook` into
each assignment, as `loading` and `script` compile the program. `recorder` keeps a `history` of each
place that was patched, and `report` reads what all processes have saved.
"""
