# yaml-language-server: $schema=./schemas/patches.schema.json
version: 1

tested_up_to:
  accelerate: "1.16"
  megatron-core: "0.16"
  torch: "2.13"
  torchao: "0.18"
  transformers: "5.27"

options:
  fsdp2_cast: all
  fp8_recipe: rowwise
  fp8_skip: ["*embed*", "*lm_head*", "*classifier*", "*output*.weight", "lora_*"]
  fp8_also_skip: []
  fp8_all_gather: false
  context_parallel_size: 1
  context_parallel_algo: megatron_cp_algo
  enable_share_memory: false

profiles:
  npu-fsdp2:
    description: FSDP2 through Accelerate or Trainer on an Ascend NPU.
    patches: [fsdp2-fp32-cast]
  npu-transformers:
    description: Ascend's fused operators in every Transformers family that has Llama's code.
    patches: [npu-rms-norm, npu-rotary, npu-swiglu]
  fp8:
    description: FP8 training with torchao if it is installed, else with Transformer Engine.
    conflicts: [fp8-torchao, fp8-te]
    patches:
      - fp8-auto-backend
      - fp8-auto-torchao
      - fp8-torchao-no-all-gather
      - fp8-torchao-upcast
      - fp8-torchao-no-fp16
      - fp8-torchao-inference-mode
      - fp8-auto-te
      - fp8-auto-te-mxfp8-check
      - fp8-te-recompute
      - fp8-te-token-count
      - fp8-te-adapters
      - fp8-check
  fp8-torchao:
    description: FP8 training with torchao for an unmodified Trainer or Accelerator.
    conflicts: [fp8, fp8-te]
    patches:
      - fp8-torchao-backend
      - fp8-torchao-recipe
      - fp8-torchao-no-all-gather
      - fp8-torchao-upcast
      - fp8-torchao-no-fp16
      - fp8-torchao-inference-mode
      - fp8-check
  fp8-te:
    description: FP8 training with Transformer Engine for an unmodified Trainer or Accelerator.
    conflicts: [fp8, fp8-torchao]
    patches:
      - fp8-te-recipe
      - fp8-te-mxfp8-check
      - fp8-te-recompute
      - fp8-te-token-count
      - fp8-te-adapters
      - fp8-check
  npu-megatron:
    description: Megatron on Ascend, with optimizer checkpoints that resume and context parallelism that starts.
    patches: [megatron-optimizer-save, mindspeed-optimizer-load, mindspeed-cp-attention]
  megatron-portable:
    description: Megatron without CUDA extensions, on any device.
    patches: [megatron-wgrad, megatron-dtype-converters]
  mindspeed:
    description: An unedited MindSpeed, with its own patches in reach of the audit, bisect and record.
    patches: [mindspeed-manager]
  mindspore:
    description: MindSpeed-LLM on MindSpore, with the replacements that those packages ship.
    patches:
      - mindspore-yarn-ramp
      - mindspore-llama3-scaling
      - mindspore-shared-memory
      - mindspore-wgrad
      - mindspore-fused-adamw
      - mindspore-get-batch

patches:
  fsdp2-fp32-cast:
    reason: >-
      On Ascend, FSDP2 can fail on bf16 or fp16 parameters before its mixed-precision policy takes
      over, and on any device it refuses a unit whose trainable parameters differ in dtype.
      Accelerate upcasts only under mixed precision, and differently from release to release.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/utils/fsdp_utils.py
    remove_when: Accelerate upcasts before sharding whether or not mixed precision is on.
    verified: >-
      Real Accelerate 1.6.0, 1.8.1, 1.13.0 and 1.16.0 with torch 2.13.0, and 1.12.0 with torch
      2.10.0, on two ranks of an emulated NPU; 1.9.0 with torch 2.7.1 on two CPU ranks. Not on an
      Ascend card.
    when:
      device: npu
      packages: {accelerate: ">=1.6"}
    targets:
      accelerate.utils.fsdp_utils.fsdp2_prepare_model:
        wrap: registry.patches.fsdp2.cast_before_sharding
      accelerate.accelerator.Accelerator._prepare_fsdp2:
        wrap: registry.patches.fsdp2.cast_before_preparing
        when:
          packages: {accelerate: ">=1.8"}
      # Before 2.8, frozen parameters count too, which rules out a bf16 base under fp32 adapters.
      torch.distributed.fsdp._fully_shard._fsdp_param_group.FSDPParamGroup._init_mp_dtypes:
        wrap: registry.patches.fsdp2_frozen.among_trainable_parameters
        when:
          packages: {torch: ">=2.6,<2.8"}

  npu-rms-norm:
    reason: Transformers computes RMSNorm in several operators, where Ascend has a fused one.
    upstream: &llama https://github.com/huggingface/transformers/blob/main/src/transformers/models/llama/modeling_llama.py
    remove_when: Transformers calls npu_rms_norm itself.
    verified: &fused-verified >-
      Real Transformers 4.53.3, 4.57.1, 5.2.0 and 5.27.1 on an emulated NPU, whose operators follow
      Ascend's published formulas and limits. Not on an Ascend card.
    when:
      device: npu
      packages: {transformers: ">=4.53"}
    targets:
      "transformers.models.*.modeling_*.*RMSNorm.forward":
        wrap: registry.patches.npu_transformers.fuse_rms_norm
        like: transformers.models.llama.modeling_llama.LlamaRMSNorm.forward
        tested_references: [30a2611c1a7c5ab5e29e]
        compare: true
        optional: true  # a job need not have such a layer

  npu-rotary:
    reason: >-
      Transformers applies the rotary embedding in several operators, where Ascend has a fused one.
    upstream: *llama
    remove_when: Transformers calls npu_rotary_mul itself.
    verified: *fused-verified
    when:
      device: npu
      # Ascend's release 6.0, which is for older torch, takes only heads of size 128.
      packages: {transformers: ">=4.53", torch: ">=2.6"}
    targets:
      "transformers.models.*.modeling_*.apply_rotary_pos_emb":
        wrap: registry.patches.npu_transformers.fuse_rotary
        like: transformers.models.llama.modeling_llama.apply_rotary_pos_emb
        tested_references: [4cfbfe2a8cb61a1962a3, 2ba991af0533d153825f]  # Transformers 4, and 5
        compare: true
        optional: true

  npu-swiglu:
    reason: Transformers computes SiLU and its product apart, where Ascend has a fused operator.
    upstream: *llama
    remove_when: Transformers calls npu_swiglu itself.
    verified: *fused-verified
    when:
      device: npu
      packages: {transformers: ">=4.53"}
    targets:
      "transformers.models.*.modeling_*.*MLP.forward":
        wrap: registry.patches.npu_transformers.fuse_swiglu
        like: transformers.models.llama.modeling_llama.LlamaMLP.forward
        tested_references: [ccb4062445492d4eabca]
        compare: true
        optional: true

  fp8-torchao-backend:
    reason: >-
      TrainingArguments and Accelerate take the precision and the FP8 backend from these variables.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/state.py
    remove_when: fp8-torchao-recipe is removed.
    verified: Real Accelerate 1.16.0 and Transformers 5.27.1.
    required: true
    hint: "Install the backend: pip install 'torchao>=0.13' 'accelerate>=1.9'"
    when:
      packages: {torchao: ">=0.13", accelerate: ">=1.9"}
    env: {ACCELERATE_MIXED_PRECISION: fp8, ACCELERATE_FP8_BACKEND: AO}

  fp8-torchao-recipe:
    reason: >-
      Trainer has no way to pass an FP8 recipe to the Accelerator that it builds, and bf16=True
      overrides a request for FP8 in the environment.
    upstream: https://github.com/huggingface/transformers/blob/main/src/transformers/trainer.py
    remove_when: TrainingArguments takes an FP8 recipe.
    verified: &torchao-verified >-
      Real Accelerate 1.9.0, 1.12.0 and 1.16.0 with torchao 0.13.0, 0.16.0 and 0.18.0, on a CPU and
      under FSDP2 on two ranks. Not on FP8 hardware.
    required: true
    after: [fp8-torchao-backend]
    hint: >-
      fp8_recipe is rowwise, rowwise_with_gw_hp or tensorwise; fp8_all_gather is true or false;
      and torchao supports fp8_all_gather only with fp8_recipe=tensorwise.
    when:
      packages: {accelerate: ">=1.9"}
      options:
        fp8_recipe: [rowwise, rowwise_with_gw_hp, tensorwise]
        fp8_all_gather: [true, false]
      not:
        options: {fp8_all_gather: true, fp8_recipe: {ne: tensorwise}}
    targets: &torchao-recipe
      accelerate.accelerator.Accelerator.__init__: {wrap: registry.patches.fp8_torchao.add_recipe}

  fp8-torchao-no-all-gather:
    reason: >-
      From 1.13, Accelerate's default recipe turns float8 all-gather on, and without FSDP2 that
      takes the converted weights out of their optimizer. A bare AORecipeKwargs() gets that
      default, and so does a child process that inherits the FP8 variables but not the patches.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/utils/dataclasses.py
    remove_when: Accelerate turns float8 all-gather on only under FSDP2.
    verified: Real Accelerate 1.16.0 and torchao 0.18.0 on a CPU.
    when:
      packages: {torchao: ">=0.13", accelerate: ">=1.13"}
      options: {fp8_all_gather: false}
    env: {ACCELERATE_FP8_ENABLE_FSDP_FLOAT8_ALL_GATHER: "false"}

  fp8-torchao-upcast:
    reason: >-
      From 1.14, Accelerate's fp32 upcast misses the weights that float8 all-gather has wrapped, and
      a bf16 model on the device stops with "FSDP expects uniform original parameter dtype".
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/utils/fsdp_utils.py
    remove_when: Accelerate upcasts before it converts to FP8.
    verified: Real Accelerate 1.16.0 and torchao 0.18.0, under FSDP2 on an emulated NPU.
    when:
      packages: {torchao: ">=0.13", accelerate: ">=1.14"}
    targets:
      accelerate.accelerator.Accelerator._prepare_ao:
        wrap: registry.patches.fp8_torchao.upcast_before_all_gather

  fp8-torchao-no-fp16:
    reason: >-
      On an NVIDIA card without FP8, such as an A100, Accelerate turns an FP8 run into fp16 with loss
      scaling, and converts the layers all the same.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/state.py
    remove_when: Accelerate falls back to bf16.
    verified: Real Accelerate on a CPU that reports an A100's compute capability. Not on an A100.
    when:
      packages: {torchao: ">=0.13", accelerate: ">=1.9"}
    targets:
      accelerate.state.check_cuda_fp8_capability:
        replace: registry.patches.fp8_torchao.any_card_will_do
        aliases: none

  fp8-torchao-inference-mode:
    reason: >-
      Under torch.inference_mode(), a converted layer stops with "aten.reshape.default with
      axiswise scaling is not supported yet", or under autocast with "attempting to run aten.to.dtype".
    upstream: https://github.com/pytorch/ao/blob/main/torchao/float8/float8_ops.py
    remove_when: torchao's float8 tensors work in inference mode.
    verified: Real torchao 0.13.0, 0.16.0 and 0.18.0 on a CPU.
    when:
      packages: {torchao: ">=0.13"}
    targets:
      torchao.float8.float8_linear.Float8Linear.forward:
        wrap: registry.patches.fp8_torchao.outside_inference_mode

  fp8-te-recipe:
    reason: >-
      Trainer has no way to pass an FP8 recipe to the Accelerator that it builds. Under FSDP2,
      Accelerate also converts the layers but never enters their FP8 autocast, so they run in bf16.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/accelerator.py
    remove_when: TrainingArguments takes an FP8 recipe, and Accelerate applies it under FSDP2.
    verified: &te-verified >-
      Real Accelerate 1.9.0, 1.12.0 and 1.16.0 with a stand-in for Transformer Engine, whose source
      was read in 1.13.0, 2.1.0 and 2.21.0. Not with Transformer Engine itself.
    required: true
    hint: >-
      Install the backend:
      pip install --no-build-isolation 'transformer-engine[pytorch]' 'accelerate>=1.9'
    when: &has-te
      packages: {transformer-engine: "*", accelerate: ">=1.9"}
    env: {ACCELERATE_MIXED_PRECISION: fp8, ACCELERATE_FP8_BACKEND: TE}
    targets: &te-recipe
      accelerate.accelerator.Accelerator.__init__: {wrap: registry.patches.fp8_te.add_recipe}
      accelerate.accelerator.Accelerator._prepare_fsdp2:
        wrap: registry.patches.fp8_te.autocast_under_fsdp2

  fp8-te-mxfp8-check: &mxfp8-check
    reason: >-
      From 1.11, Accelerate calls check_mxfp8_support() for every recipe. Transformer Engine 1
      lacks it, and Accelerate 1.11 and 1.12 look for it in a module that they never import.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/utils/transformer_engine.py
    remove_when: Transformer Engine 1, and Accelerate 1.11 and 1.12, are out of use.
    verified: >-
      Real Accelerate 1.12.0 and 1.16.0 with a stand-in for Transformer Engine. Not with
      Transformer Engine itself.
    when: &mxfp8-check-is-missing
      packages: {transformer-engine: "*", accelerate: ">=1.11"}
      any:
        - packages: {transformer-engine: "<2"}
        - packages: {accelerate: "<1.13"}
      call: registry.patches.fp8_te.mxfp8_check_is_missing
    targets:
      transformer_engine.pytorch.fp8.check_mxfp8_support:
        replace: registry.patches.fp8_te.no_mxfp8_support
        create: true

  fp8-te-recompute:
    reason: >-
      Gradient checkpointing recomputes a forward pass during the backward pass, when the FP8
      autocast around the model has ended.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/utils/transformer_engine.py
    remove_when: Accelerate and Transformers checkpoint with Transformer Engine's function.
    verified: *te-verified
    when: *has-te
    targets:
      accelerate.utils.transformer_engine.apply_fp8_autowrap:
        wrap: registry.patches.fp8_te_model.recompute_in_fp8

  fp8-te-token-count:
    reason: >-
      Transformer Engine refuses most token counts, with a message about matrices that says nothing
      of batches or padding.
    upstream: https://github.com/NVIDIA/TransformerEngine/blob/main/transformer_engine/pytorch/utils.py
    remove_when: Transformer Engine pads its inputs.
    verified: *te-verified
    when: *has-te
    targets:
      accelerate.utils.transformer_engine.contextual_fp8_autocast:
        wrap: registry.patches.fp8_te_model.explain_token_count

  fp8-te-adapters:
    reason: >-
      Accelerate converts LoRA adapters whose rank is a multiple of 16, and makes every frozen layer
      that it converts trainable.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/utils/transformer_engine.py
    remove_when: Accelerate's conversion takes a filter, and keeps requires_grad.
    verified: *te-verified
    when: *has-te
    targets:
      accelerate.utils.transformer_engine.convert_model:
        wrap: registry.patches.fp8_te_model.leave_adapters

  fp8-auto-backend:
    reason: TrainingArguments and Accelerate take the precision from this variable.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/state.py
    remove_when: TrainingArguments takes an FP8 recipe.
    verified: *torchao-verified
    required: true
    hint: "Install a backend: pip install 'torchao>=0.13' 'accelerate>=1.9'"
    when:
      packages: {accelerate: ">=1.9"}
      any:
        - packages: {torchao: ">=0.13"}
        - packages: {transformer-engine: "*"}
    env: {ACCELERATE_MIXED_PRECISION: fp8}

  fp8-auto-torchao:
    reason: The profile fp8 does what fp8-torchao-recipe does, if torchao is installed.
    upstream: https://github.com/huggingface/transformers/blob/main/src/transformers/trainer.py
    remove_when: fp8-torchao-recipe is removed.
    verified: *torchao-verified
    when: &has-torchao
      packages: {torchao: ">=0.13"}
    env: {ACCELERATE_FP8_BACKEND: AO}
    targets: *torchao-recipe

  fp8-auto-te:
    reason: The profile fp8 does what fp8-te-recipe does, if torchao is not installed.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/accelerator.py
    remove_when: fp8-te-recipe is removed.
    verified: *te-verified
    when: {<<: *has-te, not: *has-torchao}
    env: {ACCELERATE_FP8_BACKEND: TE}
    targets: *te-recipe

  # Its condition imports Transformer Engine, which a run on torchao must not depend on.
  fp8-auto-te-mxfp8-check:
    <<: *mxfp8-check
    when: {<<: *mxfp8-check-is-missing, not: *has-torchao}

  fp8-check:
    reason: >-
      Accelerate says nothing when it converts no layer to FP8, or when a converted weight drops
      out of its optimizer. The loss falls either way.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/accelerator.py
    remove_when: Accelerate reports what it converted and keeps optimizers in step with it.
    verified: >-
      Real Accelerate 1.16.0 and torchao 0.18.0, on a CPU and under FSDP2 on an emulated NPU; a
      stand-in for Transformer Engine.
    when:
      packages: {accelerate: ">=1.9"}
    targets:
      accelerate.accelerator.Accelerator.prepare:
        wrap: registry.patches.fp8_check.check_after_prepare
      accelerate.accelerator.Accelerator.prepare_model:
        wrap: registry.patches.fp8_check.check_after_prepare_model

  megatron-optimizer-save:
    reason: >-
      Megatron deduplicates the steps of parameter groups with set(), where equal tensors differ,
      so saving stops with "AssertionError: steps: [tensor(3), tensor(3)]".
    upstream: https://github.com/NVIDIA/Megatron-LM/blob/core_v0.16.1/megatron/core/optimizer/distrib_optimizer.py#L655
    remove_when: Megatron compares steps by value.
    verified: >-
      Real megatron-core 0.16.1 on two gloo CPU ranks, with a stand-in for apex's optimizer, and
      under real MindSpeed core_r0.15.3 and core_r0.16.0; the source of 0.14.0 to 0.21.0 was read.
    hint: Megatron compares steps from 0.14 on.
    when:
      device: npu
      packages: {megatron-core: ">=0.14"}
    targets:
      # With is_loading it reloads the optimizer from its own state, which would leave ints behind.
      megatron.core.optimizer.distrib_optimizer.DistributedOptimizer.sharded_state_dict:
        wrap: registry.patches.megatron_optimizer.with_integer_steps
      # MindSpeed core_r0.16.0 binds its own state_dict and _synchronize_steps, and its repatch
      # would lose them if they were wrapped. There, their callers are wrapped instead.
      megatron.core.optimizer.optimizer.ChainedOptimizer.sharded_state_dict: &caller
        wrap: registry.patches.megatron_optimizer.with_integer_steps
        # Branches are told by their modules, as several report one version. Earlier ones lack the
        # first module, and later ones have the second.
        when: &mindspeed-0-16
          packages:
            mindspeed.core.optimizer.distrib_optimizer: "*"
            mindspeed.features_manager.npu_enhancement: absent
      megatron.core.optimizer.optimizer.ChainedOptimizer.state_dict: *caller
      megatron.core.optimizer.distrib_optimizer.DistributedOptimizer.state_dict:
        wrap: registry.patches.megatron_optimizer.with_integer_steps
        when: {not: *mindspeed-0-16}
      megatron.core.optimizer.optimizer.ChainedOptimizer._synchronize_steps: &synchronize
        wrap: registry.patches.megatron_optimizer.with_nested_chains
        when: {not: *mindspeed-0-16}
      # Before 0.16, dp_reshardable takes an offloaded parameter's step for a shard, and asserts.
      megatron.core.optimizer.distrib_optimizer.DistributedOptimizer._get_main_param_and_optimizer_states:
        wrap: registry.patches.megatron_optimizer.without_offloaded_step
        when:
          packages: {megatron-core: "<0.16"}

  mindspeed-manager:
    reason: >-
      MindSpeed's manager cannot say which of its patches are used, or leave one out. On
      registry.compat, each is an ordinary patch whose id is its target's path.
    upstream: https://gitcode.com/Ascend/MindSpeed/blob/core_r0.16.0/mindspeed/patch_utils.py
    remove_when: MindSpeed imports its manager from registry.compat.
    verified: >-
      Real MindSpeed core_r0.15.3 and core_r0.16.0 and MindSpeed-LLM 2.3.0, on a CPU with torch_npu
      stubbed. Not on an Ascend card.
    required: true
    hint: Install MindSpeed, or put its checkout on PYTHONPATH.
    when:
      packages: {mindspeed: "*"}
    before_import: [mindspeed.patch_utils]
    targets:
      mindspeed.patch_utils: {module: registry.compat}

  mindspeed-optimizer-load:
    reason: >-
      MindSpeed's loader raises NotImplementedError on dp_reshardable and fully_reshardable
      checkpoints, and leaves int steps, on which its AdamW fails. With optimizer offload, the
      parts on the card and on the host resume from wrong steps.
    upstream: https://gitcode.com/Ascend/MindSpeed/blob/core_r0.15.3/mindspeed/core/megatron_basic/megatron_basic.py#L153
    remove_when: >-
      MindSpeed loads both formats, its AdamW accepts int steps, and an offloaded optimizer resumes
      from its saved step.
    verified: >-
      Real megatron-core 0.16.1 on two gloo CPU ranks, with a stand-in for MindSpeed; also real
      MindSpeed core_r0.15.3 and core_r0.16.0 on two CPU ranks, with torch_npu stubbed.
    when:
      device: npu
      packages: {megatron-core: ">=0.14", mindspeed: "*"}
    targets:
      # Wrapped at home, because every repatch imports it from there and binds it on Megatron's
      # class again. `aliases: all` reaches that class if MindSpeed has bound it already.
      mindspeed.core.megatron_basic.megatron_basic.dist_optim_load_state_dict:
        wrap: registry.patches.megatron_optimizer.with_reshardable_formats
        aliases: all
        optional: true
      megatron.core.optimizer.optimizer.ChainedOptimizer.load_state_dict:
        wrap: registry.patches.megatron_optimizer.with_chain_checks
      # A chain compares the tensors that its children have just been given, whether or not
      # megatron-optimizer-save is on.
      megatron.core.optimizer.optimizer.ChainedOptimizer._synchronize_steps: *synchronize

  mindspeed-cp-attention:
    reason: >-
      MindSpeed's Transformer Engine attention supports only kvallgather_cp_algo, and raises
      "Unsupported CP strategy" on the other algorithms, which its own CP attention implements.
    upstream: https://gitcode.com/Ascend/MindSpeed/blob/core_r0.15.3/mindspeed/te/pytorch/attention/dot_product_attention/context_parallel.py#L164
    remove_when: MindSpeed chooses the class by algorithm, as core_r0.16.0 does.
    verified: >-
      A stand-in for MindSpeed on real megatron-core 0.16.1; also real MindSpeed core_r0.15.3 on a
      CPU with torch_npu stubbed, where the layer was built but no attention was computed.
    hint: Only MindSpeed 0.14 and 0.15 need it, with context parallelism other than kvallgather_cp_algo.
    when:
      device: npu
      # The branches for Megatron 0.12 have the class too, but route on their own.
      packages: {mindspeed: ">=0.14,<0.16", megatron-core: ">=0.14"}
      options:
        context_parallel_size: {gt: 1}
        context_parallel_algo: {ne: kvallgather_cp_algo}
    targets:
      mindspeed.te.pytorch.attention.dot_product_attention.dot_product_attention.MindSpeedTEDotProductAttention:
        replace: mindspeed.core.context_parallel.adaptor.MindSpeedCPDotProductAttention
        optional: true
        # MindSpeed also binds the replacement as Megatron's DotProductAttention, which must stay.
        aliases: [TEDotProductAttention]

  megatron-wgrad:
    reason: Gradient accumulation fusion needs apex's CUDA extension, and refuses to start without it.
    upstream: https://github.com/NVIDIA/Megatron-LM/blob/core_v0.16.1/megatron/core/tensor_parallel/layers.py#L44
    remove_when: Megatron falls back to torch for this product.
    verified: Real megatron-core 0.16.1 on a CPU, against the unfused gradients.
    hint: Apex and MindSpeed each bring faster kernels under this name.
    when:
      packages:
        megatron-core: ">=0.12"
        fused_weight_gradient_mlp_cuda: absent
        mindspeed.ops.npu_matmul_add: absent
    targets:
      fused_weight_gradient_mlp_cuda.wgrad_gemm_accum_fp32:
        replace: registry.patches.megatron_wgrad.wgrad_gemm_accum
        create: true
        aliases: none
      fused_weight_gradient_mlp_cuda.wgrad_gemm_accum_fp16:
        replace: registry.patches.megatron_wgrad.wgrad_gemm_accum
        create: true
        aliases: none
      # Megatron looks for the extension once, at import. These two serve one imported earlier.
      megatron.core.tensor_parallel.layers.fused_weight_gradient_mlp_cuda:
        replace: registry.patches.megatron_wgrad.extension
        create: true
        aliases: none
      megatron.core.tensor_parallel.layers._grad_accum_fusion_available: {value: true}

  megatron-dtype-converters:
    reason: >-
      The converters of Float16Module test for CPU and CUDA tensor classes, and so leave the
      tensors of any other device unconverted.
    upstream: https://github.com/NVIDIA/Megatron-LM/blob/core_v0.16.1/megatron/core/transformer/module.py#L375
    remove_when: They test the dtype.
    verified: Real megatron-core 0.16.1 on the emulated NPU; the source of 0.12.1 to 0.21.0 was read.
    when:
      packages: {megatron-core: ">=0.12"}
    targets:
      megatron.core.transformer.module.fp32_to_float16: registry.patches.megatron_dtypes.fp32_to_float16
      megatron.core.transformer.module.float16_to_fp32: registry.patches.megatron_dtypes.float16_to_fp32

  mindspore-yarn-ramp:
    reason: On MindSpore, MindSpeed-LLM computes the YaRN ramp with NumPy instead of torch operators.
    upstream: https://gitcode.com/Ascend/MindSpeed-LLM/blob/2.3.0/mindspeed_llm/mindspore/mindspore_adaptor_v2.py#L81
    remove_when: MindSpeed-LLM drops its MindSpore version of the function.
    verified: &mindspore-verified >-
      Bound on real MindSpeed-LLM v2.2.0, v2.3.0 and branch 2.3.0, on a CPU with MindSpore and
      torch_npu stubbed. Nothing was computed on MindSpore.
    # MindSpeed-LLM's release tags report 0.0.1, so these patches ask for modules, not versions.
    when:
      packages:
        mindspeed_llm: "*"
        mindspeed_llm.mindspore.tasks.common.yarn_rope: "*"
    targets:
      mindspeed_llm.tasks.common.yarn_rope.YarnRotaryPositionEmbedding.yarn_linear_ramp_mask:
        replace: mindspeed_llm.mindspore.tasks.common.yarn_rope.yarn_linear_ramp_mask

  mindspore-llama3-scaling:
    reason: On MindSpore, MindSpeed-LLM computes Llama 3's wavelengths in another order of operations.
    upstream: https://gitcode.com/Ascend/MindSpeed-LLM/blob/2.3.0/mindspeed_llm/mindspore/mindspore_adaptor_v2.py#L86
    remove_when: MindSpeed-LLM drops its MindSpore version of the function.
    verified: *mindspore-verified
    when:
      packages:
        mindspeed_llm: "*"
        mindspeed_llm.mindspore.core.models.common.embeddings.rotary_pos_embedding: "*"
    targets:
      mindspeed_llm.core.models.common.embeddings.rotary_pos_embedding.apply_llama3_scaling:
        replace: mindspeed_llm.mindspore.core.models.common.embeddings.rotary_pos_embedding.apply_llama3_scaling

  mindspore-shared-memory:
    reason: >-
      On MindSpore, MindSpeed-LLM shares sequence lengths through NumPy views of the memory
      instead of torch.frombuffer.
    upstream: https://gitcode.com/Ascend/MindSpeed-LLM/blob/2.3.0/mindspeed_llm/mindspore/mindspore_adaptor_v2.py#L172
    remove_when: MindSpeed-LLM drops its MindSpore version of the manager.
    verified: *mindspore-verified
    when:
      packages:
        mindspeed_llm: "*"
        mindspeed_llm.mindspore.tasks.dataset.shared_memory_manager: "*"
      options: {enable_share_memory: true}
    targets:
      mindspeed_llm.tasks.dataset.shared_memory_manager.SharedMemoryManager:
        replace: mindspeed_llm.mindspore.tasks.dataset.shared_memory_manager.SharedMemoryManager
      mindspeed_llm.training.utils._compute_actual_seq_len:
        replace: mindspeed_llm.mindspore.training.utils._compute_actual_seq_len

  mindspore-wgrad:
    reason: MindSpeed's weight-gradient operator is a compiled PyTorch extension; MindSpore has its own.
    upstream: https://gitcode.com/Ascend/MindSpeed-LLM/blob/2.3.0/mindspeed_llm/mindspore/mindspore_adaptor_v2.py#L273
    remove_when: MindSpeed's default operator runs on MindSpore.
    verified: *mindspore-verified
    after: [megatron-wgrad]
    when:
      packages:
        mindspeed_llm: "*"
        mindspeed_llm.mindspore: "*"
        mindspeed.mindspore.ops.npu_matmul_add: "*"
    targets:
      fused_weight_gradient_mlp_cuda.wgrad_gemm_accum_fp32:
        replace: mindspeed.mindspore.ops.npu_matmul_add.npu_matmul_add_fp32
        create: true
        force: true  # over the plain torch of megatron-portable
        aliases: none

  mindspore-fused-adamw:
    reason: MindSpeed's fused AdamW is a compiled PyTorch extension; MindSpore's torch adapter has its own.
    upstream: https://gitcode.com/Ascend/MindSpeed-LLM/blob/2.3.0/mindspeed_llm/mindspore/mindspore_adaptor_v2.py#L277
    remove_when: MindSpeed's default operator runs on MindSpore.
    verified: *mindspore-verified
    when:
      packages:
        mindspeed_llm: "*"
        mindspeed_llm.mindspore: "*"
        mindspeed: "*"
        mindspeed.mindspore.ops.npu_apply_fused_adamw_v2: absent  # 2.1 binds this one instead
    targets:
      mindspeed.ops.npu_apply_fused_adamw_v2.npu_apply_fused_adamw_v2: torch.npu_apply_fused_adamw_v2

  mindspore-get-batch:
    reason: >-
      On MindSpore, MindSpeed-LLM builds a batch without the .cuda(non_blocking=True) copies.
    upstream: https://gitcode.com/Ascend/MindSpeed-LLM/blob/2.3.0/mindspeed_llm/mindspore/mindspore_adaptor_v2.py#L106
    remove_when: A training run on MindSpore has shown that the copies do no harm.
    verified: *mindspore-verified
    hint: With --enable-seq1f1b, MindSpeed-LLM has bound this function itself, inside a wrapper.
    when:
      packages:
        mindspeed_llm: "*"
        mindspeed_llm.mindspore.training.utils: "*"
      call: registry.patches.mindspore_batch.has_no_mindspeed_wrapper
    targets:
      # By now the function here is MindSpeed-LLM's own, which launchers have imported by name.
      megatron.training.utils.get_batch_on_this_tp_rank:
        replace: mindspeed_llm.mindspore.training.utils.get_batch_on_this_tp_rank
        aliases: all
        optional: true
