import json
import os
import socket
import subprocess
import sys

import pytest

import registry
from registry._runtime.ledger import ledger
from registry._workers import fingerprint
from registry._workers.ranks import explain
from registry.compat import MindSpeedPatchesManager
from tests.support.launch import HOST, free_port

RANK = """
    import datetime, json, os, pathlib, registry, torch.distributed as dist
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
    rank, seen, collectives = dist.get_rank(), {}, []
    for name in ("all_reduce", "all_gather_object"):
        def counted(*args, name=name, real=getattr(dist, name)):
            collectives.append(name)
            return real(*args)
        setattr(dist, name, counted)

    def verify(case):
        collectives.clear()
        try:
            registry.verify_ranks()
            seen[case] = list(collectives)
        except registry.RankMismatchError as error:
            seen[case] = str(error)

    verify("manifests")
    registry.revert()
    registry.apply("train", manifest="conf/patches.yaml", options={"rank": rank})
    if rank:
        import up
    verify("imports")
    registry.apply("train", manifest="conf/patches.yaml", options={"tag": rank})
    verify("options")
    registry.apply("train", manifest="conf/patches.yaml")
    os.environ["PATCH_REGISTRY_VERSIONS"] = f"up=1.{rank}"
    verify("versions")
    pathlib.Path(f"rank{rank}.json").write_text(json.dumps(seen))
    dist.destroy_process_group()
"""


def describe_process():
    return fingerprint.describe_process([(entry.plan, False) for entry in ledger.open])


def test_two_agents_with_different_manifests(job):
    pytest.importorskip("torch")
    job.modules(rank=RANK)
    job.manifest("include: patches.yaml\npatches: {fix: {enabled: false}}", "conf/other.yaml")
    port = free_port()
    agents = [
        subprocess.Popen(
            [
                *(sys.executable, "-m", "registry", "run", "-m", manifest, "-p", "train", "--"),
                *(sys.executable, "-m", "torch.distributed.run", "--nnodes=2"),
                *(f"--node-rank={node}", f"--master-addr={HOST}", f"--master-port={port}"),
                "rank.py",
            ],
            env={**os.environ, "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]},
        )
        for node, manifest in enumerate(["conf/patches.yaml", "conf/other.yaml"])
    ]
    try:
        assert [agent.wait(180) for agent in agents] == [0, 0]
    finally:
        for agent in agents:
            agent.terminate()
    first, second = (json.loads((job.root / f"rank{n}.json").read_text()) for n in (0, 1))
    heading = "the ranks are not patched alike:\n  "
    assert first == second
    assert first == {
        "manifests": heading + "patch 'fix': selected on rank 0; absent on rank 1",
        "imports": ["all_reduce"],
        "options": heading + "patch 'fix', option tag: 0 on rank 0; 1 on rank 1",
        "versions": heading + "package up: 1.0 on rank 0; 1.1 on rank 1",
    }


def test_replacement_source_counts_but_not_its_line_endings(job):
    registry.apply("train", manifest="conf/patches.yaml")
    before, file = describe_process(), job.root / "conf/fixes.py"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert describe_process() == before
    file.write_text(file.read_text().replace("original()", "original()[0]"))
    assert "target up.f: wrap fixes.tagged" in explain({0: before, 1: describe_process()})


def test_code_of_a_lambda_counts(job):
    def facts(function):
        private = registry.Registry()
        private.register_patch("up.f", function)
        with private.apply():
            return describe_process()

    assert facts(lambda: 1) == facts(lambda: 1) != facts(lambda: 2)


def test_many_ranks_are_named_as_ranges():
    by_rank = {rank: {"package torch": "2.6" if rank == 5 else "2.7"} for rank in range(8)}
    assert explain(by_rank).endswith("2.7 on ranks 0-4, 6-7; 2.6 on rank 5")


def test_needs_a_process_group_only_in_a_job(job, monkeypatch):
    pytest.importorskip("torch")
    registry.verify_ranks()
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(registry.PatchError, match="init_process_group"):
        registry.verify_ranks()


def test_source_behind_a_re_export_and_a_package_of_another_name_count(job):
    job.modules(front="from back import g", back="def g(): return 0")
    job.write("ms_up-3.0.dist-info/METADATA", "Name: ms-up\nVersion: 3.0\n")
    job.write("ms_up-3.0.dist-info/top_level.txt", "up\n")
    job.targets("up.g: front.g")
    registry.apply()
    before = describe_process()
    job.modules(back="def g(): return 1")
    assert describe_process() != before
    assert before["package ms-up"] == "3.0"


def test_each_layer_of_a_mindspeed_patch_counts(job):
    def same_wrapper(original):
        return original

    def facts(replacement):
        MindSpeedPatchesManager.register_patch("up.f", replacement, force_patch=True)
        MindSpeedPatchesManager.register_patch("up.f", same_wrapper)
        MindSpeedPatchesManager.apply_patches()
        return describe_process()

    assert facts(lambda: 1) == facts(lambda: 1) != facts(lambda: 2)
    assert facts(staticmethod(lambda: 1)) != facts(staticmethod(lambda: 2))


def test_rank_that_inherited_a_default_agrees_with_the_one_that_set_it(job, monkeypatch):
    job.manifest("patches: {timeout: {env: {SOME_TIMEOUT: {default: '600'}}}}")
    with registry.apply():
        setter = describe_process()
    for inherited in ("600", "700"):
        monkeypatch.setenv("SOME_TIMEOUT", inherited)
        with registry.apply():
            assert (describe_process() == setter) == (inherited == "600")


def test_patch_of_one_model_differs_from_the_same_for_the_process(project):
    project.modules(up="class Layer:\n    def forward(self): pass")
    registry.register_patch("up.Layer.forward", len)
    with registry.apply(lazy=False):
        of_process = describe_process()
    with registry.apply(on=sys.modules["up"].Layer()):
        text = explain({0: of_process, 1: describe_process()})
    assert "'up.Layer.forward' on model 1: absent on rank 0; selected on rank 1" in text
