# Show, Attend and Tell (Xu et al. 2015), soft attention. It needs a grid or regions.
_target_: rlcap.policies.attend.Attend
width: 256              # of the embeddings, the attention and the LSTM
doubly_stochastic: 0.1  # the weight of the penalty for regions that are not looked at once
dropout: 0.3            # on the output
image_dropout: 0.4      # on the features
