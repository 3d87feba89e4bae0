# Iterative Message Passing (Xu et al. 2017). It predicts scene graphs, and learns by cross-entropy.
# Unless you set it, it takes trainer.batch_size=16.
_target_: rlcap.policies.imp.IMP
width: 128          # the paper has 512
iterations: 2       # 0 passes no messages
pooling: gated      # or mean, max
classes: 150        # the commonest in training
predicates: 100
use_labels: true    # embed the objects' labels, where they are given
prior: true         # add the predicates' log-frequencies for those labels
image_dropout: 0.4  # on the features
