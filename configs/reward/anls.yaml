anls:
  fn: rlcap.rewards.answers.Anls
  weight: 1.0
