"""Train and checkpoint a small model with real megatron-core, on the CPU."""

import functools

import torch


def redirect_cuda():
    """Answer Megatron's requests for CUDA with the CPU, for the rest of this process."""
    torch.cuda.current_device = lambda: torch.device("cpu")
    torch.cuda.synchronize = lambda *args, **kwargs: None
    torch.Tensor.cuda = lambda self, *args, **kwargs: self

    def create_on_cpu(factory, *args, **kwargs):
        if "cuda" in str(kwargs.get("device")):
            kwargs["device"] = "cpu"
        return factory(*args, **kwargs)

    for name in ("tensor", "zeros"):
        setattr(torch, name, functools.partial(create_on_cpu, getattr(torch, name)))

    tensor_type = torch.Tensor.type

    def cuda_type(self, *args, **kwargs):  # Megatron compares these names with 'torch.cuda.*'
        if args or kwargs:
            return tensor_type(self, *args, **kwargs)
        return "torch.cuda." + tensor_type(self).rpartition(".")[2]

    torch.Tensor.type = cuda_type


class Job:
    """A model and its optimizer. With `chained`, half of the model counts as experts."""

    def __init__(self, chained, seed=0, distributed=True):
        from megatron.core import distributed as ddp
        from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
        from megatron.core.transformer import TransformerConfig

        torch.manual_seed(seed)
        layers = torch.nn.Linear(32, 48), torch.nn.Tanh(), torch.nn.Linear(48, 32)
        self.module = torch.nn.Sequential(*layers).bfloat16()
        for param in layers[2].parameters():
            param.allreduce = not chained
        self.module.config = TransformerConfig(num_layers=1, hidden_size=32, num_attention_heads=1)
        self.model = ddp.DistributedDataParallel(
            self.module.config,
            ddp.DistributedDataParallelConfig(
                use_distributed_optimizer=distributed, grad_reduce_in_fp32=True
            ),
            self.module,
        )
        config = OptimizerConfig(
            lr=0.01,
            bf16=True,
            params_dtype=torch.bfloat16,
            clip_grad=0.0,
            use_distributed_optimizer=distributed,
        )
        self.optimizer = get_megatron_optimizer(config, [self.model])
        assert len(self.optimizer.chained_optimizers) == 1 + chained

    def train(self, steps):
        for step in steps:
            generator = torch.Generator().manual_seed(100 * step + torch.distributed.get_rank())
            batch = torch.randn(8, 32, generator=generator).bfloat16()
            self.model.zero_grad_buffer()
            self.optimizer.zero_grad()
            (self.model(batch) - batch).float().square().mean().backward()
            self.model.finish_grad_sync()
            self.optimizer.step()
        return self

    def sharded_state(self, sharding, shard=None, **kwargs):
        """What to save or load. `shard(optimizer, ...)` takes the place of the method."""
        from megatron.core import parallel_state
        from megatron.core.utils import make_sharded_tensor_for_checkpoint

        model = {
            name: make_sharded_tensor_for_checkpoint(param, name)
            for name, param in self.module.named_parameters()
        }
        metadata = {
            "distrib_optim_sharding_type": sharding,
            "dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True),
        }
        shard = shard or type(self.optimizer).sharded_state_dict
        return {
            "model": model,
            "optimizer": shard(self.optimizer, model, metadata=metadata, **kwargs),
        }

    def save(self, folder, sharding, shard=None):
        from megatron.core import dist_checkpointing

        state = self.sharded_state(sharding, shard)
        folder.mkdir(parents=True, exist_ok=True)
        dist_checkpointing.save(state, str(folder))

    def read(self, folder, sharding, shard=None):
        """Load the model, and return the optimizer's state for the caller to load."""
        from megatron.core import dist_checkpointing

        template = self.sharded_state(sharding, shard, is_loading=True)
        state = dist_checkpointing.load(template, str(folder))
        self.module.load_state_dict(state["model"])
        return state["optimizer"]

    def steps(self):
        return [group.get("step") for group in self.optimizer.param_groups]

    def bits(self):
        """Everything that training goes on from: weights, main weights, moments and steps."""
        tensors = list(self.module.parameters())
        for child in self.optimizer.chained_optimizers:
            for param in (param for group in child.param_groups for param in group["params"]):
                state = child.optimizer.state.get(param, {})
                tensors += [param, *(state[name] for name in sorted(state))]
        raw = [tensor.detach().view(torch.uint8).numpy().tobytes() for tensor in tensors]
        return raw, repr(self.steps())
