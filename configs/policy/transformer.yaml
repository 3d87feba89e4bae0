# An encoder-decoder transformer (Vaswani et al. 2017). It needs a grid or regions.
_target_: rlcap.policies.transformer.Transformer
width: 256               # COCO models usually have 512, and 6 layers each
encoder_layers: 1
decoder_layers: 2
heads: 8
feedforward_width: null  # by default four times the width
whole_image: true        # add the pooled vector to every word; not in the paper
normalize: true          # a layer norm on the projected regions, in place of a ReLU
tie_embeddings: true     # one table of words for input and output
dropout: 0.1             # on the embeddings and every branch
image_dropout: 0.4       # on the features
