# Show and Tell (Vinyals et al. 2015).
_target_: rlcap.policies.nic.NIC
width: 512
dropout: 0.2
image_dropout: 0.3
tie_embeddings: true
