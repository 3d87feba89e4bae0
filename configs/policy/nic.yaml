# Show and Tell (Vinyals et al. 2015).
_target_: rlcap.policies.nic.NIC
width: 512            # of the embeddings and the LSTM
dropout: 0.2          # on the LSTM's output
image_dropout: 0.4    # on the image's features
tie_embeddings: true  # one table of words for input and output
