"""A user's job under `run -p npu-fsdp2 -- accelerate launch`, on two NPUs."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from tests.support import fp8, launch, npu

pytestmark = npu.required

CONFIG = {
    "compute_environment": "LOCAL_MACHINE",
    "distributed_type": "FSDP",
    "mixed_precision": "no",
    "num_processes": 2,
    "main_process_ip": launch.HOST,
    "fsdp_config": {
        "fsdp_version": 2,
        "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
        "fsdp_cpu_ram_efficient_loading": True,
        "fsdp_reshard_after_forward": True,
        "fsdp_state_dict_type": "FULL_STATE_DICT",
    },
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    fp8.llama(attention_dropout=0.1).bfloat16().save_pretrained(folder / "base")
    config = folder / "accelerate.yaml"
    config.write_text(yaml.safe_dump(CONFIG | {"main_process_port": launch.free_port()}))
    output = launch.run(
        *(sys.executable, "-m", "registry", "run", "-p", "npu-fsdp2", "--"),
        *(Path(sys.executable).with_name("accelerate"), "launch", "--config_file", config),
        *(Path(__file__).parent / "jobs/trainer_job.py", folder),
        env=npu.environment(),
        timeout=200,
    )
    return SimpleNamespace(folder=folder, output=output)


def losses(folder):
    history = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    return [entry["loss"] for entry in history if "loss" in entry]


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_every_weight_trains_and_each_cast_is_announced_once(job):
    base, trained = weights(job.folder / "base"), weights(job.folder / "whole")
    assert [name for name in base if torch.allclose(base[name].float(), trained[name])] == []
    assert losses(job.folder / "whole")[-1] < losses(job.folder / "whole")[0]
    assert job.output.count("FSDP2: cast 12 bf16 tensors of LlamaForCausalLM to fp32") == 2


def test_a_resumed_run_ends_exactly_as_the_whole_one_dropout_included(job):
    whole, resumed = job.folder / "whole", job.folder / "resumed"
    assert not (resumed / "checkpoint-2").exists()
    assert losses(resumed) == losses(whole)
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)


def test_the_model_is_saved_in_fp32_and_the_manuals_way_gives_bf16_back(job, tmp_path):
    saved = job.folder / "whole"
    assert {weight.dtype for weight in weights(saved).values()} == {torch.float32}
    AutoModelForCausalLM.from_pretrained(saved, dtype=torch.bfloat16).save_pretrained(tmp_path)
    expected = {name: weight.bfloat16() for name, weight in weights(saved).items()}
    torch.testing.assert_close(weights(tmp_path), expected, rtol=0, atol=0)
