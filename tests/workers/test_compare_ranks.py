"""A compared job ends as it does without the flag, also where other ranks hold part of it."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import launch

pytestmark = pytest.mark.skipif(not find_spec("megatron"), reason="needs megatron-core")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare_ranks")
    script = Path(__file__).with_name("compare_ranks.py")
    launch.torchrun(script, folder, env={"PATCH_REGISTRY_DEVICE": "cpu"}, timeout=200)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("fsdp2", [(True, "")]),
        ("fsdp2 inside", [(None, "without its layers' hooks, raised RuntimeError: aten.addmm")]),
        ("collectives", [(None, "it talks to other ranks, through c10d::allreduce_")]),
        ("dtensors", [(None, "it talks to other ranks"), (True, "")]),
        ("megatron forward", [(True, "")]),
        ("megatron backward", [(None, "Backward, which cannot be copied")]),
    ],
)
def test_the_job_ends_the_same_and_what_is_not_compared_says_why(ranks, scenario, expected):
    for rank in ranks:
        is_unchanged, trials = rank[scenario]
        assert is_unchanged
        assert [agrees for agrees, _ in trials] == [agrees for agrees, _ in expected], trials
        for (_, detail), (_, words) in zip(trials, expected, strict=True):
            assert words in detail
