"""The measurements of speed.py, one for each process. Each prints its figures as JSON."""

import functools
import gc
import inspect
import json
import pkgutil
import re
import sys
import time
import timeit
import tracemalloc
from pathlib import Path
from types import FunctionType

ROUNDS = 7


def passing(original):
    @functools.wraps(original)
    def wrapper(*args, **kwargs):
        return original(*args, **kwargs)

    return wrapper


def seconds(work):
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def targets():
    return Path("targets.txt").read_text().split()


def register_and_apply(paths):
    import registry

    for path in paths:
        registry.register_patch(path, passing, wrap=True)
    registry.apply()


def functions():
    """Keep the targets that are functions in the installed megatron-core."""
    kept = []
    for path in targets():
        try:
            if isinstance(pkgutil.resolve_name(path), FunctionType):
                kept.append(path)
        except Exception:  # gone, or in a module that needs a GPU library
            continue
    Path("targets.txt").write_text("\n".join(kept))
    return {"count": len(kept)}


def scan(paths):
    """MindSpeed's method: for each patch, ask every module for an attribute of that name."""
    for path in paths:
        name = path.rpartition(".")[2]
        original = pkgutil.resolve_name(path)
        wrapper = passing(original)
        for module in list(sys.modules.values()):
            if getattr(module, name, None) is original:
                setattr(module, name, wrapper)


def batch():
    paths = targets()
    for path in paths:
        pkgutil.resolve_name(path)
    import registry

    applies, reverts = [], []
    for _ in range(ROUNDS):
        applies.append(seconds(lambda: register_and_apply(paths)))
        assert registry.status().summary() == f"{len(paths)} applied"
        reverts.append(seconds(registry.revert))
        registry.clear()
    return {
        "modules": len(sys.modules),
        "first": applies[0],
        "apply": min(applies),
        "revert": min(reverts),
        "scan": min(seconds(lambda: scan(paths)) for _ in range(3)),
    }


def lazy_import():
    paths = targets()
    return share_of_import("megatron.core", seconds(lambda: register_and_apply(paths)))


def family_import():
    """The patterns of `npu-transformers` wait, and then bind in one family."""
    import registry

    family = "transformers.models.qwen3.modeling_qwen3"
    registry.apply("npu-transformers", manifest="builtin")
    shares = share_of_import(family, 0)
    assert registry.status()["npu-rms-norm"].state == "applied"
    return shares


def share_of_import(module, spent):
    """Our share of one import, timed from inside: two whole imports differ by more than that."""
    from registry._binding.imports import hook
    from registry._runtime.ledger import ledger

    binder = ledger.binder

    def timed(method, sign=1):
        def call(*args, **kwargs):
            nonlocal inside
            start = time.perf_counter()
            try:
                return method(*args, **kwargs)
            finally:
                inside += sign * (time.perf_counter() - start)

        return call

    inside = 0.0
    binder.hook.find_spec = timed(binder.hook.find_spec)
    binder.hook._finish = timed(binder.hook._finish)
    hook.find_spec = timed(hook.find_spec, -1)  # the real finders, which any import runs
    whole = seconds(lambda: __import__(module))
    return {"ours": spent + inside, "alone": whole - inside}


def edits_and_deep():
    """Each edit puts the expression that a function returns in its own place."""
    imported = seconds(lambda: __import__("megatron.core"))
    paths = targets()
    edits = {}
    for path in paths:
        function = inspect.unwrap(pkgutil.resolve_name(path))
        owner = pkgutil.resolve_name(path.rpartition(".")[0])
        is_own = path.rpartition(".")[2] in vars(owner) and function.__code__.co_name in path
        if is_own and Path(function.__code__.co_filename).exists():
            text = "".join(inspect.getblock(lines_from(function.__code__)))
            if re.search(r"^ +return \S", text, re.MULTILINE):
                edits.setdefault(id(function), path)  # not to be one of its holders
    import registry

    def apply(form, paths):
        patch = {"targets": dict.fromkeys(paths, form)}
        Path("bench.yaml").write_text(json.dumps({"version": 1, "patches": {"bench": patch}}))
        registry.plan(manifest="bench.yaml")  # loads pydantic, which the cold apply is charged with
        taken = seconds(lambda: registry.apply(manifest="bench.yaml"))
        assert registry.status().summary() == "1 applied"
        registry.revert()
        return taken

    chosen = list(edits.values())[:100]
    edit = {"find": "return $X", "with": "return $X", "count": "all"}
    wrap = {"wrap": "__main__.passing", "aliases": "all"}
    apply(wrap, paths)
    return {
        "import": imported,
        "edits": apply({"edit": edit}, chosen) * 100 / len(chosen),
        "deep": apply(wrap | {"aliases": "deep"}, paths) - apply(wrap, paths),
    }


def lines_from(code):
    """Past `linecache`, so that the edits have to read their files."""
    return Path(code.co_filename).read_text().splitlines(keepends=True)[code.co_firstlineno - 1 :]


def edited(x=1):
    return x + 1


def written(x=1):
    return x * 2


def call():
    import torch
    import wrapt

    import registry

    def replacement():
        pass

    module = sys.modules[__name__]
    module.subject = lambda: None
    registry.register_patch("__main__.subject", replacement)
    patch = {"targets": {"__main__.edited": {"edit": {"find": "x + 1", "with": "x * 2"}}}}
    Path("bench.yaml").write_text(json.dumps({"version": 1, "patches": {"bench": patch}}))
    registry.apply(manifest="bench.yaml")
    proxy = wrapt.FunctionWrapper(replacement, lambda wrapped, _, args, kw: wrapped(*args, **kw))
    subjects = {"direct": replacement, "patched": module.subject, "wrapt": proxy}
    subjects |= {"edited": edited, "written": written}
    subclass = type("Subclass", (torch.nn.Identity,), {"forward": lambda self, input: None})
    patched, plain = torch.nn.Identity(), subclass()
    for_one = registry.Registry()
    for_one.register_patch("torch.nn.Identity.forward", subclass.forward)
    for_one.apply(on=patched)
    subjects |= {"instance": lambda: patched.forward(1), "subclass": lambda: plain.forward(1)}
    assert subjects["instance"]() is None
    rounds = [{k: timeit.timeit(f, number=100_000) for k, f in subjects.items()} for _ in range(50)]
    return {name: min(times[name] for times in rounds) for name in subjects}


def scale(count, measure):
    """A manifest with `count` targets, ten to a patch and a hundred to a module."""
    import registry

    folder = Path(f"scale{count}")
    modules = [f"scale{count}.m{n}" for n in range(int(count) // 100)]
    if not folder.exists():
        folder.mkdir()
        lines = ["version: 1", "patches:"]
        for module in modules:
            Path(f"{module.replace('.', '/')}.py").write_text(
                "".join(f"def f{n}(): pass\n" for n in range(100))
            )
            for n in range(100):
                lines += [] if n % 10 else [f"  {module}-{n}:", "    targets:"]
                lines.append(f"      {module}.f{n}: {{wrap: __main__.passing}}")
        (folder / "patches.yaml").write_text("\n".join(lines))
    sys.path.insert(0, ".")
    for module in modules:
        __import__(module)
    registry.plan("npu-fsdp2", manifest="builtin")  # loading pydantic would flatter the ratio
    if measure == "memory":
        tracemalloc.start()
    taken = seconds(lambda: registry.apply(manifest=folder / "patches.yaml"))
    peak = tracemalloc.get_traced_memory()[1]
    assert registry.status().summary() == f"{int(count) // 10} applied"
    return {measure: peak if measure == "memory" else taken}


def pattern(count, when):
    """One pattern over `count` modules that share a replacement, applied and reverted."""
    import registry

    package = f"zoo{count}"
    modules = [f"{package}.m{n}" for n in range(int(count))]
    if not Path(package).exists():
        Path(package).mkdir()
        for module in modules:
            Path(f"{module.replace('.', '/')}.py").write_text("def f(): pass\n")
    sys.path.insert(0, ".")

    def import_all():
        for module in modules:
            __import__(module)

    def work():
        registry.apply()
        import_all()
        assert len(registry.status()[f"{package}.*.f"].targets) == len(modules)
        registry.revert()

    registry.register_patch(f"{package}.*.f", written)
    if when == "imported before":
        import_all()
    return {"time": seconds(work)}


def one_model(count):
    """`on=` over a model of `count` submodules, half of which a pattern matches."""
    import torch

    import registry

    layers = (torch.nn.ReLU() if n % 2 else torch.nn.Identity() for n in range(int(count)))
    model = torch.nn.Sequential(*layers)
    registry.register_patch("torch.nn.modules.*.ReLU.forward", passing, wrap=True)
    applies = []
    for _ in range(ROUNDS):
        applies.append(seconds(lambda: registry.apply(on=model)))
        assert registry.status().summary() == "1 applied"
        registry.revert()
    walk = min(seconds(lambda: list(model.modules())) for _ in range(ROUNDS))
    return {"apply": min(applies), "walk": walk}


def block():
    """A `patched` block on a global and on a member, with Transformers loaded."""
    from unittest import mock

    from transformers.models.llama import modeling_llama as llama

    import registry

    def ours(owner, name):
        with registry.patched((owner, name), written, aliases="none"):
            pass

    def theirs(owner, name):
        with mock.patch.object(owner, name, written):
            pass

    def slower(function):
        pairs = (llama, "rotate_half"), (llama.LlamaMLP, "forward")
        timers = [timeit.Timer(functools.partial(function, *pair)) for pair in pairs]
        return max(min(timer.repeat(ROUNDS, number=50)) for timer in timers) / 50

    return {"patched": slower(ours), "mock": slower(theirs)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
