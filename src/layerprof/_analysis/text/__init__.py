"""Sentences, made from figures as the last step."""
