# yaml-language-server: $schema=./schemas/patches.schema.json
version: 1

tested_up_to:
  accelerate: "1.16"
  megatron-core: "0.21"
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
    patches: [fsdp2-fp32-cast, fsdp2-cpu-offload]
  npu-attention:
    description: Transformers' attention on an NPU, with the windows, sinks and biases that it drops.
    patches: [npu-flash-attention, npu-sdpa-bias]
  npu-transformers:
    description: That, and Ascend's fused operators in norms, rotary embeddings, MLPs and experts.
    extends: [npu-attention]
    patches: [npu-rms-norm, npu-rotary, npu-rotary-pickle, npu-swiglu, npu-experts]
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
      - fp8-torchao-autocast
      - fp8-torchao-no-tokens
      - fp8-auto-te
      - fp8-auto-te-mxfp8-check
      - fp8-te-recompute
      - fp8-te-token-count
      - fp8-te-adapters
      - fp8-te-experts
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
      - fp8-torchao-autocast
      - fp8-torchao-no-tokens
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
      - fp8-te-experts
      - fp8-check
  npu-megatron:
    description: Megatron on Ascend, with optimizers that fine-tune and resume, and context parallelism that starts.
    patches:
      - megatron-optimizer-save
      - megatron-fp32-params
      - megatron-bucket-padding
      - megatron-optimizer-offload
      - mindspeed-optimizer-load
      - mindspeed-cp-attention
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
      Real Accelerate 1.16.0 with torch 2.13.0, and 1.12.0 with torch 2.10.0, on two ranks of the
      test bed; 1.9.0 with torch 2.7.1 on two CPU ranks. Not on an Ascend card.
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

  fsdp2-cpu-offload:
    reason: >-
      Under CPU offload, clipping adds the ranks' gradient norms up on the host, which HCCL cannot do,
      so Trainer's first step stops with "No backend type associated with device type cpu". Before
      1.13, cpu_ram_efficient_loading also leaves the shards on the card, which FSDP2 refuses.
    upstream: https://github.com/huggingface/accelerate/pull/3910
    remove_when: Accelerate sets up gloo beside HCCL, as it does beside NCCL, and 1.12 is out of use.
    verified: >-
      Real Accelerate 1.8.1, 1.9.0, 1.10.1, 1.11.0, 1.12.0, 1.13.0 and 1.16.0 on two ranks of the test
      bed. Not on an Ascend card.
    when:
      device: npu
      packages: {accelerate: ">=1.6"}
    targets:
      accelerate.accelerator.Accelerator.clip_grad_norm_:
        wrap: registry.patches.fsdp2_offload.clip_offloaded_gradients
      # An edit moves each shard as it arrives. After the call, all would have been on the card at once.
      accelerate.utils.fsdp_utils.fsdp2_load_full_state_dict:
        edit:
          - find: sharded_sd[param_name] = sharded_tensor
            with: sharded_sd[param_name] = place_shard(accelerator, sharded_tensor)
            count: 2
        using: {place_shard: registry.patches.fsdp2_offload.place_shard}
        when:
          packages: {accelerate: ">=1.8,<1.13"}

  npu-flash-attention:
    reason: >-
      On an NPU, Transformers' flash_attention_2 drops a sliding window, attention sinks and a
      softcap without a word, and models that have sinks refuse to load with it.
    upstream: https://github.com/huggingface/transformers/blob/main/src/transformers/integrations/npu_flash_attention.py
    remove_when: Transformers passes windows and sinks to npu_fusion_attention.
    verified: &npu-transformers-verified >-
      Real Transformers 4.57.1, 5.2.0 and 5.27.1 on the test bed, which is real torch-npu over a
      stand-in for CANN. Not on an Ascend card.
    hint: &attention-hint >-
      On an NPU, apply the profile npu-attention for the process, or attention may be wrong.
    after_import: [transformers]  # which loads torch's compiler, as the replacements do
    when: &attention-when
      device: npu
      packages: {transformers: ">=4.57"}
    targets:
      transformers.integrations.npu_flash_attention.npu_flash_attn_func:
        wrap: registry.patches.npu_transformers.attention.with_windows_and_sinks
      transformers.integrations.npu_flash_attention.npu_flash_attn_varlen_func:
        wrap: registry.patches.npu_transformers.attention.packed_with_windows_and_sinks
      transformers.integrations.npu_flash_attention.get_attn_mask_npu:
        wrap: registry.patches.npu_transformers.attention.outside_inference_mode
      # Transformers keeps what it has once read off those functions' parameters.
      transformers.modeling_flash_attention_utils._process_flash_attention_kwargs:
        edit:
          - {find: 'supports_mapping["window_size"]', with: "True"}
          - {find: 'supports_mapping["s_aux"]', with: "True"}
          - {find: 'supports_mapping["softcap"]', with: "True"}
      "transformers.models.*.configuration_gpt_oss.GptOssConfig.__setattr__":
        edit:
          - find: $NAME != "kernels-community/vllm-flash-attn3"
            with: $NAME not in ("kernels-community/vllm-flash-attn3", "flash_attention_2")
        optional: true
        when:
          packages: {transformers: ">=5,<5.3"}
      "transformers.models.*.modeling_*.*PreTrainedModel._compatible_flash_implementations":
        wrap: registry.patches.npu_transformers.attention.with_flash_attention_2
        optional: true
        when:
          packages: {transformers: ">=5.3"}

  npu-sdpa-bias:
    reason: >-
      On a machine with an NPU, Transformers' sdpa makes every additive mask a boolean one, which
      hides each key that has a bias.
    upstream: https://github.com/huggingface/transformers/blob/main/src/transformers/integrations/sdpa_attention.py
    remove_when: Transformers converts only masks that hold no bias.
    verified: *npu-transformers-verified
    hint: *attention-hint
    after_import: [transformers]
    when: *attention-when
    targets:
      transformers.integrations.sdpa_attention.sdpa_attention_forward:
        edit:
          - find: torch.logical_not(attention_mask.bool()).to(query.device)
            with: mask_for_sdpa(attention_mask, query)
        using: {mask_for_sdpa: registry.patches.npu_transformers.attention.mask_for_sdpa}

  npu-rms-norm:
    reason: Transformers computes RMSNorm in several operators, where Ascend has a fused one.
    upstream: &llama https://github.com/huggingface/transformers/blob/main/src/transformers/models/llama/modeling_llama.py
    remove_when: Transformers calls npu_rms_norm itself.
    verified: *npu-transformers-verified
    when:
      device: npu
      packages: {transformers: ">=4.53"}
    targets:
      "transformers.models.*.modeling_*.*RMSNorm*.forward":
        <<: &llama-norm
          wrap: registry.patches.npu_transformers.fuse_rms_norm
          like: transformers.models.llama.modeling_llama.LlamaRMSNorm.forward
          tested_references: [30a2611c1a7c5ab5e29e]
          compare: true
          optional: true  # a job need not have such a layer
        variants:
          registry.patches.npu_transformers.fuse_rms_norm:
            - a06fa14b473f77bb7217  # Llama 4
            - 435e2b86a997fe458b9d  # Llama 4, in older releases
          registry.patches.npu_transformers.norm.fuse_cast_last:
            - 8bceedddcc65bc9e7f6a  # OLMo 2
            - f30d6d2b974d886ecb61  # Helium
            - 28c388b5b099343f3354  # Moshi
            - a8a337e01f1a4ceb5629  # Ergo
            - c9b4842bdffcbc5ef88f  # Gemma 3n, in older releases
          registry.patches.npu_transformers.norm.fuse_cast_to_weight:
            - &t5-norm f2c22dcc3ed5ac8146ff  # T5 and Idefics
          registry.patches.npu_transformers.norm.fuse_one_plus_weight:
            - fe25f861b797c957fa59  # Gemma
            - 2083d20377d8bf7d4b0a  # Qwen 4
          registry.patches.npu_transformers.norm.fuse_weightless:
            - f1a65244ce6d41f61c8c  # Llama 4
            - 87b50b6fd27ea94d8b5a  # NanoChat, in older releases
            - 2aac273972a4678bce21  # DeepSeek V4
            - 8d4551ab8cc39a118b03  # DeepSeek V4, in older releases
            - 6b8e46b86621d6550959  # Inkling 2
          registry.patches.npu_transformers.norm.fuse_optional_weight:
            - 8f267647359bf966cad4  # Gemma 4
            - f7399c89715bde6ed6cf  # Gemma 4, in older releases
          registry.patches.npu_transformers.norm.fuse_gate_after:
            - 39db92935a09afe508af  # Qwen3-Next
            - a89ceec17bdde600881d  # Qwen3-Next, in older releases
            - f844cbacf928d3c4535d  # Kimi Linear
          registry.patches.npu_transformers.norm.fuse_gate_before:
            - 3cd81d0d2838ce9236bc  # Mamba 2
            - 0165128e2f911e631017  # Mamba 2, in older releases
      "transformers.models.*.modeling_*.*LayerNorm.forward":
        <<: *llama-norm
        variants:
          registry.patches.npu_transformers.norm.fuse_cast_to_weight: [*t5-norm]

  npu-rotary:
    reason: >-
      Transformers applies the rotary embedding in several operators, where Ascend has a fused one.
    upstream: *llama
    remove_when: Transformers calls npu_rotary_mul itself.
    verified: *npu-transformers-verified
    when:
      device: npu
      # Ascend's release 6.0, which is for older torch, takes only heads of size 128.
      packages: {transformers: ">=4.53", torch: ">=2.6"}
    targets:
      "transformers.models.*.modeling_*.apply_*rotary*":
        <<: &llama-rotary
          wrap: registry.patches.npu_transformers.fuse_rotary
          like: transformers.models.llama.modeling_llama.apply_rotary_pos_emb
          tested_references: [4cfbfe2a8cb61a1962a3, 2ba991af0533d153825f]  # Transformers 4, and 5
          compare: true
          optional: true
        variants:
          registry.patches.npu_transformers.rotary.fuse_cast_back:
            - da04a578617300abd64e  # OLMo
            - 202d0efa8db556dc6f1e  # OLMo, in Transformers 4
            - 1d8255da9309493193c4  # ModernBERT
            - 94f019e80135cb7ab671  # HunYuan-VL
          registry.patches.npu_transformers.rotary.fuse_partial:
            - 0aec00ca6859e23ecbba  # GPT-NeoX
            - 46ea49a47b53db08ffa9  # GLM-ASR, and GPT-NeoX in Transformers 4
            - 26a95d3be040b6eab4d2  # Nemotron
            - 39d56185396773992848  # Nemotron, in Transformers 4
            - 62d1e16ff99ff67844cd  # Phi-3
            - cb1f160d4be737742805  # Phi-3, in Transformers 4
          registry.patches.npu_transformers.rotary.fuse_gpt_oss:
            - 63169310985f1004f36f
            - 0ab6f8538cf6a0fc713a  # in older releases
          registry.patches.npu_transformers.rotary.fuse_cohere:
            - 3f6dade30a64fc73cfbe
            - 29969c211f590b85b70d  # in Transformers 4
            - 36059b22bf4e7e7d37d7  # ERNIE 4.5-VL
          registry.patches.npu_transformers.rotary.fuse_ernie:
            - b758681dd4546852ec8a
            - 6c35ee4d4ab7b4570f1d  # in Transformers 4
          registry.patches.npu_transformers.rotary.fuse_glm:
            - cb895025f72a9db5c2ec
            - 312de7cf3920689d3464  # in Transformers 4
            - 262734fc8e2ce3b18289  # GLM-4V, in older releases
          registry.patches.npu_transformers.rotary.fuse_glm4v: [ad58cfb2446c27a199ea]
          registry.patches.npu_transformers.rotary.fuse_deepseek_v2: [af8cdd716013f2887c69]
          registry.patches.npu_transformers.rotary.fuse_deepseek_v3: [0801065de968e20e8237]
          registry.patches.npu_transformers.rotary.fuse_early_deepseek_v3: [de5d572bec0c45f3093b]
          registry.patches.npu_transformers.rotary.fuse_deepseek_v4: [e8143c1a237c5055e1b8]
          registry.patches.npu_transformers.rotary.fuse_early_deepseek_v4: [33923fdd951907501fa2]
          registry.patches.npu_transformers.rotary.fuse_gemma4:
            - 4adfa5a88287b9284e12
            - 590d8f19a748634ff6e1  # Gemma 3n, in Transformers 4
          registry.patches.npu_transformers.rotary.fuse_qwen4: [d8629b3c9be2ffed5864]
          registry.patches.npu_transformers.rotary.fuse_vision: [8d1aed7c4ba6f772fedd]
          registry.patches.npu_transformers.rotary.fuse_multimodal: [bdcb003a834936d7dc54]
          registry.patches.npu_transformers.rotary.fuse_llama4: [8abe4dd554826ec500ce]
      "transformers.models.*.modeling_*.vision_apply_rotary_emb":
        <<: *llama-rotary
        variants:
          registry.patches.npu_transformers.rotary.fuse_llama4_vision: [685df6c7215c41a2e94a]

  npu-rotary-pickle:
    reason: >-
      Attention blocks hold the unpatched rotary function, which pickle refuses while its name leads
      to npu-rotary's wrapper.
    upstream: https://github.com/huggingface/transformers/blob/main/src/transformers/integrations/hub_kernels.py
    remove_when: npu-rotary is removed.
    verified: Real Transformers 5.2.0 and 5.8.0.
    when:
      device: npu
      packages: {transformers: ">=5,<5.27"}
    targets:
      torch.nn.modules.module.Module.__getstate__:
        wrap: registry.patches.npu_transformers.pickling.save_held_functions

  npu-swiglu:
    reason: Transformers computes SiLU and its product apart, where Ascend has a fused operator.
    upstream: *llama
    remove_when: Transformers calls npu_swiglu itself.
    verified: *npu-transformers-verified
    when:
      device: npu
      packages: {transformers: ">=4.53"}
    targets:
      "transformers.models.*.modeling_*.*MLP.forward": &gated-mlp
        wrap: registry.patches.npu_transformers.fuse_swiglu
        like: transformers.models.llama.modeling_llama.LlamaMLP.forward
        tested_references: [ccb4062445492d4eabca]
        compare: true
        optional: true
        variants:
          registry.patches.npu_transformers.fuse_swiglu:
            - 253da2a6dceaa63356da  # Qwen2.5-VL
            - 5e09494e9e7e7ec563f1  # Idefics
            - 6d6aab3afb5ea20ed3f4  # RecurrentGemma
          registry.patches.npu_transformers.mlp.fuse_packed: [76f4a3417cf06c178c63]
          registry.patches.npu_transformers.mlp.fuse_granite: [a48d4b365ba4fc6d4061]
          registry.patches.npu_transformers.mlp.fuse_lfm2: [eaaf8c85c8838cdec023]
          registry.patches.npu_transformers.mlp.fuse_llama4: [416ce0ac8d684130a3a8]
          registry.patches.npu_transformers.mlp.fuse_llama4_experts: [b12cfd20bd1f9af5c8cc]
          registry.patches.npu_transformers.mlp.fuse_dropout_inside: [dd3d903b79e6876da4d7]
          registry.patches.npu_transformers.mlp.fuse_dropout_after: [58d5a3a15ff7295f652b]
          registry.patches.npu_transformers.mlp.fuse_clamped: [be95734aa7e2577dd2de]
          registry.patches.npu_transformers.mlp.fuse_patch_merger: [24a0a45ccdf19d40b475]
      "transformers.models.*.modeling_*.*Mlp.forward": *gated-mlp
      "transformers.models.*.modeling_*.Glm*PatchMerger.forward": *gated-mlp
      "transformers.models.*.modeling_*.Llama4TextExperts.forward": *gated-mlp
      "transformers.models.*.modeling_*.*._apply_gate":
        wrap: registry.patches.npu_transformers.mlp.fuse_experts_gate
        compare: true
        optional: true
        when: &experts-when
          packages: {transformers: ">=5"}

  npu-experts:
    reason: >-
      torch-npu has no kernel for torch's grouped matmul, so Transformers' default for experts loops
      over them on the host.
    upstream: https://github.com/huggingface/transformers/blob/main/src/transformers/integrations/moe.py
    remove_when: torch-npu has a kernel for aten::_grouped_mm, and its gradient.
    verified: Real Transformers 5.2.0 and 5.27.1 on the test bed. Not on an Ascend card.
    after_import: [transformers]
    when:
      <<: *experts-when
      device: npu
    targets:
      # `auto` calls the function by its name, and `grouped_mm` finds it in the table.
      transformers.integrations.moe.grouped_mm_experts_forward: &fused-experts
        wrap: registry.patches.npu_transformers.experts.fuse_experts
        compare: true
      transformers.integrations.moe.ExpertsInterface._global_mapping[grouped_mm]: *fused-experts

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
      <<: &torchao-options
        options:
          fp8_recipe: [rowwise, rowwise_with_gw_hp, tensorwise]
          fp8_all_gather: [true, false]
        not:
          options: {fp8_all_gather: true, fp8_recipe: {ne: tensorwise}}
    targets: &torchao-recipe
      accelerate.accelerator.Accelerator.__init__: {wrap: registry.patches.fp8_torchao.add_recipe}
      accelerate.utils.ao.convert_model_to_fp8_ao:
        wrap: registry.patches.fp8_torchao.show_filter_the_model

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
    verified: Real Accelerate 1.16.0 and torchao 0.18.0, under FSDP2 on the test bed.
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
    verified: &torchao-on-cpu Real torchao 0.13.0, 0.16.0 and 0.18.0 on a CPU.
    when:
      packages: {torchao: ">=0.13"}
    targets:
      torchao.float8.float8_linear.Float8Linear.forward:
        wrap: registry.patches.fp8_torchao_linear.outside_inference_mode

  fp8-torchao-autocast:
    reason: >-
      A converted layer casts its input only under CUDA's autocast. On any other device, the recipe
      rowwise_with_gw_hp then multiplies a bf16 gradient by an fp32 input, and fails.
    upstream: &float8-linear https://github.com/pytorch/ao/blob/main/torchao/float8/float8_linear.py
    remove_when: Float8Linear asks for the autocast of its input's device.
    verified: *torchao-on-cpu
    when:
      packages: {torchao: ">=0.13"}
    targets:
      torchao.float8.float8_linear.Float8Linear.forward:
        wrap: registry.patches.fp8_torchao_linear.follow_autocast

  fp8-torchao-no-tokens:
    reason: A converted layer fails on an empty input, which an expert gets if no token chose it.
    upstream: *float8-linear
    remove_when: Float8Linear takes an empty input.
    verified: *torchao-on-cpu
    when:
      packages: {torchao: ">=0.13"}
    targets:
      torchao.float8.float8_linear.Float8Linear.forward:
        wrap: registry.patches.fp8_torchao_linear.allow_no_tokens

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
      autocast around the model has ended. The gradients then do not match the forward pass.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/utils/transformer_engine.py
    remove_when: Accelerate and Transformers checkpoint with Transformer Engine's function.
    verified: *te-verified
    when: *has-te
    targets:
      accelerate.utils.transformer_engine.apply_fp8_autowrap:
        wrap: registry.patches.fp8_te_recompute.recompute_in_fp8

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

  fp8-te-experts:
    reason: >-
      Accelerate converts a mixture of experts whole. A router in FP8 chooses other experts, and an
      expert gets token counts that Transformer Engine refuses.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/utils/transformer_engine.py
    remove_when: Accelerate's conversion takes a filter.
    verified: *te-verified
    when: *has-te
    targets:
      accelerate.utils.transformer_engine.convert_model:
        wrap: registry.patches.fp8_te_model.leave_routers_and_experts

  fp8-auto-backend:
    reason: TrainingArguments and Accelerate take the precision from this variable.
    upstream: https://github.com/huggingface/accelerate/blob/main/src/accelerate/state.py
    remove_when: TrainingArguments takes an FP8 recipe.
    verified: *torchao-verified
    required: true
    hint: >-
      The profile needs a backend (pip install 'torchao>=0.13' 'accelerate>=1.9') and options that
      it takes: torchao supports fp8_all_gather only with fp8_recipe=tensorwise.
    when:
      packages: {accelerate: ">=1.9"}
      any:
        - packages: {torchao: ">=0.13"}
          <<: *torchao-options
        - packages: {transformer-engine: "*"}
          not: &has-torchao
            packages: {torchao: ">=0.13"}
    env: {ACCELERATE_MIXED_PRECISION: fp8}

  fp8-auto-torchao:
    reason: The profile fp8 does what fp8-torchao-recipe does, if torchao is installed.
    upstream: https://github.com/huggingface/transformers/blob/main/src/transformers/trainer.py
    remove_when: fp8-torchao-recipe is removed.
    verified: *torchao-verified
    when: *has-torchao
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
      Real Accelerate 1.16.0 and torchao 0.18.0, on a CPU and under FSDP2 on the test bed; a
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
      Real megatron-core 0.16.1, 0.17.1, 0.18.2, 0.19.2, 0.20.1 and 0.21.0 on gloo CPU ranks, with a
      stand-in for apex's optimizer; also under real MindSpeed core_r0.15.3 and core_r0.16.0.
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

  megatron-fp32-params:
    reason: >-
      With an fp32 parameter among bf16 ones, Megatron takes one parameter's optimizer state for
      another's, and cannot load a checkpoint into the fp32 one or offload it.
    upstream: https://github.com/NVIDIA/Megatron-LM/issues/2777
    remove_when: megatron-core before 0.20 is out of use.
    verified: &megatron-verified >-
      Real megatron-core 0.15.3, 0.16.1, 0.17.1, 0.18.2, 0.19.2, 0.20.1 and 0.21.0 on four gloo CPU
      ranks, with stand-ins for apex and MindSpeed. Not on an Ascend card.
    when:
      device: npu
      packages: {megatron-core: ">=0.14,<0.20"}
    targets:
      megatron.core.optimizer.distrib_optimizer.DistributedOptimizer._build_optimizer_group_ranges:
        wrap: registry.patches.megatron_fp32.index_fp32_first
      megatron.core.optimizer.distrib_optimizer.DistributedOptimizer._build_model_and_main_param_groups:
        wrap: registry.patches.megatron_fp32.detach_fp32_shards
      megatron.core.optimizer.optimizer.Float16OptimizerWithFloat16Params.sharded_state_dict:
        wrap: registry.patches.megatron_fp32.name_fp32_states

  megatron-bucket-padding:
    reason: >-
      Small parameters leave padding in Megatron's buckets. Saving as dp_reshardable then stops on a
      rank that owns nothing but padding, and fully_reshardable saves the wrong values for every
      bucket after a padded one.
    upstream: https://github.com/NVIDIA/Megatron-LM/blob/core_v0.16.1/megatron/core/optimizer/distrib_optimizer.py
    remove_when: Megatron saves and loads a rank's share of any bucket, however little it holds.
    verified: *megatron-verified
    hint: Megatron has these two formats from 0.15 on.
    when:
      device: npu
      packages: {megatron-core: ">=0.15"}
    targets:
      megatron.core.optimizer.distrib_optimizer.DistributedOptimizer.get_parameter_state_dp_reshardable:
        wrap: registry.patches.megatron_buckets.fill_empty_shares
      megatron.core.optimizer.distrib_optimizer.DistributedOptimizer.sharded_param_state_dp_reshardable:
        wrap: registry.patches.megatron_buckets.keep_bucket_numbers
      megatron.core.optimizer.distrib_optimizer._is_trailing_padding_only_shard:
        replace: registry.patches.megatron_buckets.any_share_may_be_empty
        when:
          packages: {megatron-core: ">=0.21"}
      megatron.core.optimizer.distrib_optimizer.DistributedOptimizer.sharded_param_state_fully_reshardable:
        wrap: registry.patches.megatron_buckets.skip_bucket_padding
        when: &before-megatron-0-20
          packages: {megatron-core: "<0.20"}

  megatron-optimizer-offload:
    reason: >-
      The offloading optimizer updates copies of the weights that loading does not reach. A fine-tune
      silently restarts from random weights, and a resume raises KeyError or goes on from wrong values.
    upstream: https://github.com/NVIDIA/Megatron-LM/pull/5071
    remove_when: Megatron's reload_model_params reaches every copy that an offloading optimizer keeps.
    verified: *megatron-verified
    when:
      device: npu
      packages: {megatron-core: ">=0.14"}
    targets:
      megatron.core.optimizer.distrib_optimizer.DistributedOptimizer._copy_model_params_to_main_params:
        wrap: registry.patches.megatron_offload.reload_every_copy
      megatron.core.optimizer.distrib_optimizer.DistributedOptimizer._set_main_param_and_optimizer_states:
        wrap: registry.patches.megatron_offload.load_every_copy
        when: &before-megatron-0-21
          packages: {megatron-core: "<0.21"}
      megatron.core.optimizer.cpu_offloading.hybrid_optimizer.HybridDeviceOptimizer._sync_hdo_param_groups_to_sub_optimizers:
        wrap: registry.patches.megatron_offload.start_from_current_weights
      megatron.core.optimizer.cpu_offloading.hybrid_optimizer.HybridDeviceOptimizer._sync_hdo_state_to_sub_optimizers:
        wrap: registry.patches.megatron_offload.count_on_from_loaded_step
        when: *before-megatron-0-21
      megatron.core.optimizer.cpu_offloading.hybrid_optimizer.HybridDeviceOptimizer._set_sub_optimizer_grads:
        wrap: registry.patches.megatron_offload.pass_fp32_gradients
        when: *before-megatron-0-21
      megatron.core.optimizer.cpu_offloading.hybrid_optimizer.HybridDeviceOptimizer._update_fp32_params_by_new_state:
        replace: registry.patches.megatron_offload.copy_masters_to_inner
        when: *before-megatron-0-20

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
      Real megatron-core 0.16.1 to 0.21.0 on gloo CPU ranks, with a stand-in for MindSpeed; also real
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
    verified: Real megatron-core 0.16.1 on the test bed; the source of 0.12.1 to 0.21.0 was read.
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
