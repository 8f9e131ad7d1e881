"""`python -m app.cli` is `reconfleet`."""

from app.cli import main

main()
