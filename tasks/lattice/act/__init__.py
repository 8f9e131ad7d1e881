"""Bring Lattice to the desired state, with no call that the change does not need."""
