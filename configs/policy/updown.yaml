# Up-Down (Anderson et al. 2018). It needs a grid or regions.
_target_: rlcap.policies.updown.UpDown
width: 256             # of both LSTMs; the paper has 1000
attention_width: null  # by default the width
embedding_width: null  # by default the width
normalize: true        # layer norms; not in the paper
tie_embeddings: true   # one table of words for input and output, if their widths agree
dropout: 0.3           # on the language LSTM's output
image_dropout: 0.4     # on the features
