"""A status write keeps the conditions that others wrote during the run."""

from unittest import mock

import pytest

from app.api import Condition, Context, with_conditions
from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b


@pytest.mark.parametrize("manifest", [m.gateway("later"), b.vpc("p")], ids=["gateway", "policy"])
def test_a_condition_written_just_before_ours_is_kept(shop, manifest):
    kind, name, edit_status = manifest["kind"], manifest["metadata"]["name"], Context.edit_status

    def after_another_writer(ctx, change):
        theirs = with_conditions([], [Condition("Audited", True, "Audited")])
        shop.set_status(kind, name, {"conditions": theirs})
        edit_status(ctx, change)

    with mock.patch.object(Context, "edit_status", after_another_writer):
        shop.deploy(manifest)
    assert b.conditions(shop, kind, name).keys() == {"Audited", "Accepted", "Programmed"}
