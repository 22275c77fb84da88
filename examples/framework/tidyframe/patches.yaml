version: 1
name: tidyframe
options: {digits: 2}

profiles:
  default: {patches: [short-mean, connect-timeout]}

patches:
  short-mean:
    reason: Reports need no more than a few digits.
    targets:
      statistics.mean: {wrap: tidyframe.fixes.rounded}

  connect-timeout:
    reason: Large jobs take minutes to connect.
    env: {HCCL_CONNECT_TIMEOUT: {default: "600"}}
