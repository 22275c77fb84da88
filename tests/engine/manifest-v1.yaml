# Every field of format version 1. Every release must open this file as it is.
version: 1
include: [builtin]
options: {size: 1}
profiles:
  base: {}
  rival: {}
  train:
    description: What it is for.
    extends: [base]
    conflicts: rival
    options: {cast: trainable}
    patches: [fast-norm]
patches:
  flag:
    env: {SOME_FLAG: 1}
  fsdp2-fp32-cast: {enabled: false}
  fast-norm:
    reason: Why.
    upstream: A link.
    remove_when: Then.
    verified: There.
    hint: Do so.
    enabled: true
    required: false
    after: [flag]
    when:
      packages: {megatron-core: ">=0.15,<0.18", mindspeed: "*", apex: absent}
      python: 3.10
      device: npu
      soc: "Ascend910B*"
      options: {size: {gt: 1}, algo: [a, b], fusion: true}
      env: {USE_FUSION: "1"}
      call: my.is_needed
      not: {soc: "Ascend310*"}
      any: [{device: [cpu, cuda]}, {options: {algo: null}}]
    targets:
      m.f: my.f
      m.C.g: {wrap: my.g, optional: true, aliases: all, when: {python: "<4"}}
      m.LIMIT: {value: {1: [8, 1e-5, "no"]}, aliases: none}
      m.TABLE[key]: {replace: my.f, force: true, aliases: [other]}
      ext.op: {replace: my.op, create: true}
      m.old: {module: my.new}
