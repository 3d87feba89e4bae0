# M4C-Captioner (Sidorov et al. 2020): M4C for captions, even where the data has questions.
_target_: rlcap.policies.m4c.M4CCaptioner
width: 128      # the paper has 768, 4 layers and 12 heads
layers: 2
heads: 4
pointer: true   # false leaves it only the fixed words
fasttext: null  # a .vec file, beside the letter n-grams that it learns
bert: null      # not used
dropout: 0.1
