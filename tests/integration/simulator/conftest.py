"""One simulator process, reset for each test, and real boto3 clients that never retry."""

import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from app.sandbox.simulator.control import REGION, Simulator


@pytest.fixture(scope="session")
def simulator_url():
    command = [sys.executable, "-m", "app.sandbox.simulator", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            yield url
        finally:
            process.terminate()


@pytest.fixture(autouse=True)
def simulator(simulator_url):
    simulator = Simulator(simulator_url)
    simulator.reset()
    return simulator


@pytest.fixture(scope="session")
def client(simulator_url):
    session = boto3.Session("testing", "testing", region_name=REGION)

    @cache
    def connect(service, **options):
        config = Config(retries={"total_max_attempts": 1}, **options)
        return session.client(service, endpoint_url=simulator_url, config=config)

    return connect


@pytest.fixture
def lattice(client):
    return client("vpc-lattice")


@pytest.fixture
def tagging(client):
    return client("resourcegroupstaggingapi")


@pytest.fixture
def refused():
    @contextmanager
    def expect(code, saying=None):
        with pytest.raises(ClientError, match=saying) as caught:
            yield caught
        assert caught.value.response["Error"]["Code"] == f"{code}Exception"

    return expect


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.01)

    return wait


class Builder:
    """Creates resources with few words. Each method returns what addresses the new resource."""

    vpc = "vpc-0123456789abcdef0"

    def __init__(self, lattice):
        self.lattice = lattice

    @staticmethod
    def forward(*groups):
        return {"forward": {"targetGroups": list(groups)}}

    @staticmethod
    def fixed(status=404):
        return {"fixedResponse": {"statusCode": status}}

    def network(self, name="mesh", **more):
        return {
            "serviceNetworkIdentifier": self.lattice.create_service_network(name=name, **more)["id"]
        }

    def service(self, name="cart", **more):
        return {"serviceIdentifier": self.lattice.create_service(name=name, **more)["arn"]}

    def association(self, network, service):
        made = self.lattice.create_service_network_service_association(**network, **service)
        return {"serviceNetworkServiceAssociationIdentifier": made["id"]}

    def group(self, name="pods", **config):
        config = {"port": 80, "protocol": "HTTP", "vpcIdentifier": self.vpc} | config
        made = self.lattice.create_target_group(name=name, type="IP", config=config)
        return {"targetGroupIdentifier": made["arn"]}

    def listener(self, service, action=None, **more):
        params = {"name": "web", "protocol": "HTTP", "defaultAction": action or self.fixed()}
        made = self.lattice.create_listener(**service, **params | more)
        return service | {"listenerIdentifier": made["id"]}

    def rule(self, listener, priority, action=None, name=None, **match):
        made = self.lattice.create_rule(
            **listener,
            name=name or f"at-{priority}",
            priority=priority,
            match={"httpMatch": match or {"pathMatch": {"match": {"prefix": "/"}}}},
            action=action or self.fixed(500),
        )
        return {"ruleIdentifier": made["id"]}


@pytest.fixture
def make(lattice):
    return Builder(lattice)
