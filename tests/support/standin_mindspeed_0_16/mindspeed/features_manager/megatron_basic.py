"""Stand-in for what MindSpeed 0.16.0 binds on Megatron's optimizers.

This tree holds only the modules that differ from the stand-in for 0.15.3, and goes before that one
on the path. Neither has an `__init__.py`, so Python merges them.
"""


def register_patches(manager):
    from mindspeed.core.megatron_basic import megatron_basic
    from mindspeed.core.optimizer.distrib_optimizer import state_dict

    distributed = "megatron.core.optimizer.distrib_optimizer.DistributedOptimizer"
    manager.register_patch(f"{distributed}.state_dict", state_dict)
    manager.register_patch(
        f"{distributed}.load_state_dict", megatron_basic.dist_optim_load_state_dict
    )
    manager.register_patch(
        "megatron.core.optimizer.optimizer.ChainedOptimizer._synchronize_steps",
        megatron_basic._synchronize_steps,
    )
