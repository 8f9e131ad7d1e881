"""What the commands and the Fleet page say about a fleet. Everything here only reads."""
