"""Captioning models, one file each."""
