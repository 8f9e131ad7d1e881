"""Work out from snapshots what Lattice should hold. Nothing here does I/O."""
