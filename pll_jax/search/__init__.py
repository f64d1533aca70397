"""Chooses and combines methods on held-out rows, without true labels."""
