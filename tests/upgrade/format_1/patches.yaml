version: 1
patches:
  sample:
    reason: Covers each kind of entry in a lock.
    targets:
      sample_upstream.Config: {value: 0}
      sample_upstream.Config.__init__: {value: 0}
      sample_upstream.Config.double: {value: 0}
      sample_upstream.Config.small: {value: 0}
      sample_upstream.LIMIT: {value: 0}
      sample_upstream.TABLE[scale]: {value: 0}
      sample_upstream.added: {value: 0, create: true}
      sample_upstream.scale: {value: 0}
