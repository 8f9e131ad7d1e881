"""The soak's sabotage stage still finds what it cuts out."""

from unittest.mock import patch

import pytest

from tests.chaos.sabotage import SABOTAGES


@pytest.mark.parametrize("safeguard", SABOTAGES)
def test_a_safeguard_is_where_its_sabotage_looks_for_it(safeguard):
    try:
        SABOTAGES[safeguard].cut()  # Raises if the name or the Lua that it replaces has gone.
    finally:
        patch.stopall()
