"""The shapes and names that every other part shares. Nothing here does I/O."""
