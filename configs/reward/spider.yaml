# SPICE and CIDEr, equally weighted (Liu et al. 2017).
spice:
  fn: rlcap.rewards.spice.SpiceFast
  weight: 0.5
cider:
  fn: rlcap.rewards.cider.CiderD
  weight: 0.5
