"""Stand-in: patches Megatron when imported, and again on `repatch`."""

from mindspeed.patch_utils import MindSpeedPatchesManager as Manager

_arguments = {"context_parallel_size": 1}


def _patch():
    # Each round imports the replacements from their home modules again.
    from mindspeed.core.optimizer.adamw import AdamW

    Manager.register_patch("apex.optimizers.FusedAdam", AdamW)
    Manager.apply_patches()  # before Megatron is imported

    from mindspeed.core.megatron_basic.megatron_basic import dist_optim_load_state_dict
    from mindspeed.te.pytorch.attention.dot_product_attention.dot_product_attention import (
        MindSpeedTEDotProductAttention,
    )

    Manager.register_patch(
        "megatron.core.optimizer.distrib_optimizer.DistributedOptimizer.load_state_dict",
        dist_optim_load_state_dict,
    )
    Manager.register_patch(
        "megatron.core.extensions.transformer_engine.TEDotProductAttention",
        MindSpeedTEDotProductAttention,
    )
    if int(_arguments["context_parallel_size"]) > 1:
        from mindspeed.core.context_parallel.adaptor import MindSpeedCPDotProductAttention

        Manager.register_patch(
            "megatron.core.transformer.dot_product_attention.DotProductAttention",
            MindSpeedCPDotProductAttention,
        )
    Manager.apply_patches()


def repatch(arguments):
    Manager.remove_patches()
    _arguments.update(arguments)
    _patch()


_patch()
