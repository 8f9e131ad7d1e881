import base64
from pathlib import Path

import pytest

from tasks.terraform.decide.environment import inherited_environment, launch_environment
from tasks.terraform.decide.redaction import MASK, Redactor
from tasks.terraform.model.diagnostics import Finished, error_text
from tasks.terraform.model.errors import WorkspaceError


@pytest.mark.parametrize(
    ("document", "shown"),
    [
        ("hunter2", "hunter2"),
        ("hunter2", base64.b64encode(b"hunter2").decode()),
        ("correct horse battery", "correct horse\nbattery"),
        ('say "when"', 'say \\"when\\"'),
        ("a&b<c>", r"a\u0026b\u003cc\u003e"),
        ("p@ss/word", "p%40ss%2Fword"),
        ('user = "ann"\npassword = "hunter2"', "hunter2"),
        ('{"password": "hunter2", "n": 1}', "hunter2"),
        ("[default]\naws_secret_access_key = abc/123+xyz", "abc/123+xyz"),
        ("https://ann:ghp_token@example.test", "ghp_token"),
    ],
)
def test_a_secret_is_masked_in_each_form_that_the_cli_prints(document, shown):
    redact = Redactor()
    redact.add_document(document)
    assert redact(f"Bad password ({shown}).") == f"Bad password ({MASK})."


def test_credentials_in_any_url_are_masked():
    text = Redactor()("https://ann:pw@example.test/a.zip?ref=v1&sshkey=QUJD failed")
    assert text == f"https://{MASK}@example.test/a.zip?ref=v1&sshkey={MASK} failed"


def test_a_state_dumped_before_the_error_is_left_out():
    printed = b'{"outputs": "secret"}\n\n\x1b[31mError: \x1b[0mFailed to save\n\nDisk full.\n'
    assert error_text(Finished(1, b"", printed)) == "Error: Failed to save\nDisk full."


def test_the_fleets_credentials_are_not_inherited():
    url = "redis://:pw@cache:6379"
    worker = {"REDIS_URL": url, "REDIS_PASSWORD": "pw", "COPY": f"{url}/1", "AWS_PROFILE": "ops"}
    assert inherited_environment(worker) == {"AWS_PROFILE": "ops"}


def environment(declared, **files):
    files = {"plugin_cache": None, "cli_config": None, "git_credentials": None, **files}
    return launch_environment({"TF_PLUGIN_CACHE_DIR": "/image"}, declared, **files)


def test_a_spec_cannot_choose_the_state_through_the_environment():
    with pytest.raises(WorkspaceError, match="may not set 'TF_WORKSPACE'"):
        environment({"TF_WORKSPACE": "production"})


def test_the_plugin_cache_can_be_turned_off():
    assert "TF_PLUGIN_CACHE_DIR" not in environment({})
    assert environment({}, plugin_cache=Path("/ours"))["TF_PLUGIN_CACHE_DIR"] == "/image"


def test_git_credentials_are_added_to_the_users_git_settings():
    env = environment({"GIT_CONFIG_COUNT": "1"}, git_credentials=Path("/a b"))
    assert env["GIT_CONFIG_COUNT"] == "3"
    assert env["GIT_CONFIG_VALUE_2"] == "store --file='/a b'"


@pytest.mark.parametrize("filler", ["", "Still creating. " * 50])
def test_eight_characters_of_a_secret_are_masked_and_seven_are_not(filler):
    redact = Redactor()
    redact.add_document("ann|correcthorsebattery")
    assert redact(f"{filler}correct, horsebat.") == f"{filler}correct, {MASK}."


def test_the_names_in_a_secret_file_are_not_masked():
    redact = Redactor()
    redact.add_document('database_password = "correcthorsebattery"')
    assert redact("database_password is thorsebat") == f"database_password is {MASK}"
