# Text-guided attention (Mun, Cho and Han 2017). It needs a grid or regions.
_target_: rlcap.policies.guided.Guided
width: 256            # of the embeddings, the attention, the LSTM and the guide's GRU
neighbours: 60        # training images whose captions may guide
guides: 10            # of those captions, the best few that training draws from
entropy_bonus: 0.002  # for spreading attention
dropout: 0.2          # on the LSTM's output
image_dropout: 0.4    # on the features
