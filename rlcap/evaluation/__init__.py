"""Scoring a set of captions: metrics, intervals and signs of a gamed reward."""
