"""The Widget controller, written once for each contender."""
