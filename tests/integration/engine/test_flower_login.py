"""A Flower that was given no login, a bad one, or was told to have none."""

import base64
import re
from urllib.request import Request

import pytest

from app.core.errors import FleetError
from app.dashboard.login import choose_login
from app.sandbox.fleet import fetch
from tests.support.page import bare_flower, refusal


def test_with_no_login_set_it_makes_one_and_prints_it(tmp_path):
    with bare_flower(tmp_path, FLOWER_BASIC_AUTH="") as flower:
        assert refusal(flower.url).code == 401
        login = re.search(r"log in as (admin:[\w-]{24})", flower.process.log_text())[1]
        header = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        assert "Fleet overview" in fetch(Request(flower.url, headers=header))


@pytest.mark.parametrize("login", ["me:first,second", "me", "me:", "me:word,"])
def test_a_login_that_flower_would_cut_or_could_not_check_is_refused(login, monkeypatch):
    monkeypatch.setenv("FLOWER_BASIC_AUTH", login)
    with pytest.raises(FleetError, match="Set it to user:password, with no comma"):
        choose_login()
