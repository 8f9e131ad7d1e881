import json
from pathlib import Path

import pytest

from tasks.terraform.act.state.backend import Backend, check_workspace_name, supplied_secret
from tasks.terraform.model.declarations import Declarations, configuration_files
from tasks.terraform.model.errors import WorkspaceError

S3 = 'terraform {\n  backend "s3" {}\n}\n'


def read(text, name="main.tf"):
    found = Declarations()
    found.add(name, text.encode())
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (S3, "s3"),
        ("\ufeff" + S3.replace("\n", "\r\n"), "s3"),
        ("terraform {\n  backend gcs {\n  }\n}", "gcs"),
        ("terraform {\n  required_providers {\n a = { x = 1 }\n }\n  cloud {\n }\n}", "cloud"),
        ('terraform { # why\n /* { */ backend "pg" {}\n}', "pg"),
        ('locals {\n a = "${f("}", { b = "\\"" })} $${ // "\n}\n' + S3, "s3"),
        ('locals {\n a = <<-EOT\n  } " {\n  EOT\n}\n' + S3, "s3"),
        ("locals {\n größe = /* note */ 1\n}\n" + S3, "s3"),
        ("".join(f"# {line}\n" for line in S3.splitlines()), None),
        (f"/* {S3} */", None),
        (f"locals {{\n a = <<EOT\n{S3}EOT\n}}", None),
        ('data "terraform_remote_state" "a" {\n  backend = "s3"\n  config = {}\n}', None),
        ('resource "lb" "a" {\n  backend "x" {}\n  cloud {}\n}', None),
        ('terraform {\n "unfinished ${', None),
    ],
)
def test_a_backend_is_found_only_where_the_cli_would_find_it(text, expected):
    assert read(text).backend == expected


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"terraform": {"backend": {"//": "note", "s3": {}}}}, "s3"),
        ({"terraform": [{}, {"backend": [{"gcs": [{}]}]}]}, "gcs"),
        ({"locals": {"backend": {"s3": {}}}}, None),
        (["backend"], None),
    ],
)
def test_json_modules_declare_backends_too(document, expected):
    assert read(json.dumps(document), "main.tf.json").backend == expected


def test_a_tofu_file_replaces_its_namesake_for_tofu_alone():
    names = ["state.tofu", "state.tf", ".hidden.tf", "notes.md"]
    assert configuration_files(names, tofu=False) == ["state.tf"]
    assert configuration_files(names, tofu=True) == ["state.tofu"]


def address(kind, workspace="a", env=None, **config):
    return Backend(kind, config, env or {}, workspace, Path("/work")).address


def test_names_that_share_a_secret_share_an_address():
    assert address("kubernetes", "a", secret_suffix="b-c") == address(
        "kubernetes", "a-b", secret_suffix="c", namespace="default"
    )


def test_an_address_follows_the_place_and_not_the_credentials():
    here = address("s3", bucket="b", key="k", secret_key="old")
    assert here == address("s3", bucket="b", key="k", secret_key="new")
    assert here != address("s3", bucket="b", key="other")
    assert here != address("s3", "other", bucket="b", key="k")
    assert address("pg", env={"PG_SCHEMA_NAME": "x"}) != address("pg", env={"PG_SCHEMA_NAME": "y"})


def test_namesakes_in_two_namespaces_are_supplied_different_states():
    assert supplied_secret("a/db", "fleet", "db") != supplied_secret("b/db", "fleet", "db")


@pytest.mark.parametrize(
    ("name", "kind"),
    [("x" * 64, "kubernetes"), ("Up", "kubernetes"), ("../up", "local"), ("-force", "s3")],
)
def test_a_name_that_the_backend_cannot_hold_is_refused(name, kind):
    with pytest.raises(WorkspaceError, match="external-name"):
        check_workspace_name(name, kind)


@pytest.mark.parametrize("form", ["postgres://{}:pw@db/{}", "user={} password=pw dbname={}"])
def test_two_logins_to_one_database_share_an_address(form):
    ann, bob, other = (
        Backend("pg", {"conn_str": form.format(*words)}, {}, "app", Path()).address
        for words in (("ann", "one"), ("bob", "one"), ("ann", "two"))
    )
    assert ann == bob != other
