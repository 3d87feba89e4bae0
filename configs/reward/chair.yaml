# CIDEr-D, less a penalty for each object named that is not there. Alone, that would teach silence.
cider: {fn: rlcap.rewards.cider.CiderD, weight: 1.0}
chair:
  fn: rlcap.rewards.chair.ChairPenalty
  weight: 1.0
  objects: null             # a file of labels, or a list of files; by default the column `objects`
  synonyms: null            # a file of further names for the labels
