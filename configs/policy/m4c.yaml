# M4C (Hu et al. 2020). It answers the data's questions, or captions if there are none.
_target_: rlcap.policies.m4c.M4C
width: 128      # the paper has 768, 4 layers and 12 heads
layers: 2
heads: 4
pointer: true   # false leaves it only the fixed words
fasttext: null  # a .vec file, beside the letter n-grams that it learns
bert: null      # a hub name or folder: its first three layers read the question
dropout: 0.1
