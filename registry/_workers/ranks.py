"""Comparing the ranks of a job over torch.distributed."""

import hashlib
import json
import os
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from registry._errors import PatchError, RankMismatchError, describe
from registry._plan.plan import Plan
from registry._workers.fingerprint import describe_process

MAX_DIFFERENCES = 20
_ERROR = "describing the patches"


def verify(plans: Sequence[tuple[Plan, bool]], group: Any) -> None:
    import torch
    import torch.distributed as dist

    if not dist.is_initialized():
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise PatchError("verify_ranks() needs a process group: call init_process_group first.")
        return
    if dist.get_rank(group) < 0:
        return
    try:
        facts = describe_process(plans)
    except Exception as error:  # raising here would leave the other ranks in the collective
        facts = {_ERROR: describe(error)}
    digest = list(hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).digest())
    # The maximum of each byte and of its negative gives every rank both extremes at once.
    backends = dict(pair.split(":") for pair in str(dist.get_backend_config(group)).split(","))
    device = "cpu" if "cpu" in backends else next(iter(backends))
    extremes = torch.tensor([digest, [-byte for byte in digest]], dtype=torch.int32, device=device)
    dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
    highest, lowest = extremes.tolist()
    if highest == [-byte for byte in lowest]:
        if _ERROR in facts:
            raise PatchError(f"verify_ranks() failed on every rank: {facts[_ERROR]}")
        return
    gathered: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, (dist.get_rank(), facts), group)
    raise RankMismatchError(explain(dict(gathered)))


def explain(by_rank: dict[int, dict[str, str]]) -> str:
    lines = differences(by_rank)
    shown = [f"  {line}" for line in lines[:MAX_DIFFERENCES]]
    more = [f"  and {len(lines) - len(shown)} more"] if len(lines) > len(shown) else []
    return "\n".join(["the ranks are not patched alike:", *shown, *more])


def differences(by_rank: dict[int, dict[str, str]]) -> list[str]:
    """One line for each fact on which the ranks differ."""
    lines: dict[str, str] = {}
    for fact in sorted({fact for facts in by_rank.values() for fact in facts}):
        camps: dict[str, list[int]] = {}
        for rank, facts in sorted(by_rank.items()):
            camps.setdefault(facts.get(fact, "absent"), []).append(rank)
        # A patch that only some ranks have differs in all its details, and in the order.
        if len(camps) > 1 and fact.partition(", ")[0] not in lines:
            lines[fact] = "; ".join(f"{value} on {_ranks(ranks)}" for value, ranks in camps.items())
    if any(fact.startswith("patch") and ", " not in fact for fact in lines):
        lines.pop("order", None)
    return [f"{fact}: {text}" for fact, text in lines.items()]


def _ranks(ranks: list[int]) -> str:
    """`rank 3`, or `ranks 0-7, 9`."""
    runs = [[r for _, r in run] for _, run in groupby(enumerate(ranks), lambda p: p[1] - p[0])]
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"ranks {text}" if len(ranks) > 1 else f"rank {text}"
