"""What `policy=pretrained` needs of transformers and peft."""
