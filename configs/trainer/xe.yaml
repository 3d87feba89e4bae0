# Cross-entropy on the references. It is also the warm start of every other trainer.
_target_: rlcap.training.xe.CrossEntropy
epochs: 4
steps: null
batch_size: 16
samples: 5
learning_rate: 3.0e-3
weight_decay: 0.1
max_gradient_norm: 1.0
