# Smoothed BLEU-4.
bleu:
  fn: rlcap.rewards.bleu.Bleu
  weight: 1.0
  order: 4
