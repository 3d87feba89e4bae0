# BLEU, CIDEr, METEOR and ROUGE-L, as Liu et al. (2017) weight them. METEOR needs Java.
bleu_1: {fn: rlcap.rewards.bleu.Bleu, weight: 0.5, order: 1}
bleu_2: {fn: rlcap.rewards.bleu.Bleu, weight: 0.5, order: 2}
bleu_3: {fn: rlcap.rewards.bleu.Bleu, weight: 1.0, order: 3}
bleu_4: {fn: rlcap.rewards.bleu.Bleu, weight: 1.0, order: 4}
cider: {fn: rlcap.rewards.cider.CiderD, weight: 1.0}
meteor: {fn: rlcap.rewards.meteor.Meteor, weight: 5.0}
rouge: {fn: rlcap.rewards.rouge.RougeL, weight: 2.0}
