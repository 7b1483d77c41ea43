"""Choosing, training and scoring the models of a fleet."""
