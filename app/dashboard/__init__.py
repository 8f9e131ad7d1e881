"""Flower, with a Fleet page beside its own. The page only reads."""
