"""Photographs and the encoders that turn them into features."""
