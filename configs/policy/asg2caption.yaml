# ASG2Caption (Chen et al. 2020). It needs data with graphs.
_target_: rlcap.policies.asg2caption.ASG2Caption
width: 256          # of the nodes, the embeddings and both LSTMs; the paper has 512
roles: true         # role-aware node embedding
graph_layers: 2     # of graph convolution; 0 switches it off
content: true       # attention by content
flow: true          # attention along the edges
update: true        # rewrite the nodes as they are described
project: true       # a linear layer before the graph convolution
geometry: true      # nodes know where their boxes are; not in the paper
normalize: true     # layer norms; not in the paper
dropout: 0.2        # on the language LSTM's output
image_dropout: 0.2  # on the features of the image and of the boxes
