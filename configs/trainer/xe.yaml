# Cross-entropy on the references. It is also the warm start of every other trainer.
_target_: rlcap.training.xe.CrossEntropy
epochs: 10
min_steps: 300
steps: null     # exactly this many updates, whatever epochs and min_steps say
batch_size: 80  # images
samples: 1      # references an image
learning_rate: 2.0e-3
weight_decay: 0.1
max_gradient_norm: 1.0
