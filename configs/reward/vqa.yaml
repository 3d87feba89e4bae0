vqa:
  fn: rlcap.rewards.answers.VqaAccuracy
  weight: 1.0
