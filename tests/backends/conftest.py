"""Workspaces on real backends, and the other tests of them that are too slow for `make test`."""

import pytest

from tests.backends.servers import S3, Postgres
from tests.integration.terraform.conftest import (  # noqa: F401
    background,
    cli,
    new_replica,
    project,
    replica,
    start_fleet,
    world,
)


@pytest.fixture(scope="session")
def moto_port(tmp_path_factory):
    with S3.serve(tmp_path_factory.mktemp("moto")) as port:
        yield port


@pytest.fixture(scope="session")
def postgres_port(tmp_path_factory):
    with Postgres.serve(tmp_path_factory.mktemp("postgres")) as port:
        yield port


@pytest.fixture
def s3(moto_port):
    return S3(moto_port, "lockfile")


@pytest.fixture
def s3_dynamodb(moto_port):
    return S3(moto_port, "dynamodb")


@pytest.fixture
def pg(postgres_port):
    return Postgres(postgres_port)


@pytest.fixture
def backend(request):
    """Parametrize it, indirectly, with the names of the fixtures above."""
    return request.getfixturevalue(request.param)
