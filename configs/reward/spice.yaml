# SPICE pays nothing for grammar, so on its own it teaches lists of words. Prefer spider.
spice:
  fn: rlcap.rewards.spice.SpiceFast
  weight: 1.0
