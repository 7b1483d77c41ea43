"""Scoring a model, default or trained, on labelled images."""
