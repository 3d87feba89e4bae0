# Show, Attend and Tell (Xu et al. 2015), hard attention. It needs a grid or regions.
_target_: rlcap.policies.attend_hard.HardAttend
width: 256            # of the embeddings, the attention and the LSTM
soft_share: 0.5       # of the looks in cross-entropy training that take the weighted mean
reinforce: 0.1        # the weight of the other looks' gradient; at 1 it is unbiased, and noisy
entropy_bonus: 0.002  # for spreading attention
dropout: 0.3          # on the output
image_dropout: 0.4    # on the features
