cider:
  fn: rlcap.rewards.cider.CiderD
  weight: 1.0
