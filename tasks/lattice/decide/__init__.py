"""Work out what Lattice should hold. Nothing here calls AWS or writes anything."""
