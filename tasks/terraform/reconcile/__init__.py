"""The sequences: each reads, decides, acts and reports, in that order where it can."""
