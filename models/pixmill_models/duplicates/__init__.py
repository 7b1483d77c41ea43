"""Fingerprints of pictures, and finding the copies among them."""
