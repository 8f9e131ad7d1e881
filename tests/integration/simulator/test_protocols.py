import json
import re
import socket
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest


def test_sts_names_the_account(client):
    assert client("sts").get_caller_identity()["Account"] == "123456789012"


@pytest.mark.parametrize("name", ["svc-cart", "a--b", "cart-", "Cart", "a.b", "x" * 41, "cart\n"])
def test_a_name_that_boto3_lets_through_is_refused(make, refused, simulator, name):
    with refused("Validation", "name must"):
        make.service(name)
    assert simulator.state()["services"] == []


@pytest.mark.parametrize(
    ("params", "saying"),
    [
        ({}, "name is required"),
        ({"name": "cart", "authType": "OPEN"}, "one of NONE, AWS_IAM"),
        ({"name": 5}, "must be of type string"),
        ({"name": "cart", "idleTimeoutSeconds": 1}, "at least 60"),
        ({"name": "cart", "tags": {"k": "v" * 257}}, "at most 256"),
    ],
)
def test_the_model_is_enforced_for_clients_that_check_nothing(client, refused, params, saying):
    with refused("Validation", saying):
        client("vpc-lattice", parameter_validation=False).create_service(**params)


def test_a_union_takes_one_member(client, make, refused):
    with refused("Validation", "exactly one of"):
        client("vpc-lattice", parameter_validation=False).create_listener(
            **make.service(), name="web", protocol="HTTP", defaultAction={}
        )


def test_query_parameters_are_checked_too(lattice, refused):
    with refused("Validation", "maxResults must be at most 100"):
        lattice.list_services(maxResults=101)
    with refused("Validation", "pagination token"):
        lattice.list_services(nextToken="stolen")


def test_an_operation_that_is_not_simulated_says_so(lattice, refused):
    with refused("UnknownOperation", "ListResourceGateways is not simulated"):
        lattice.list_resource_gateways()


def test_errors_carry_their_modelled_fields(lattice, refused):
    missing = "svc-" + "0" * 17
    with refused("ResourceNotFound") as caught:
        lattice.get_service(serviceIdentifier=missing)
    assert caught.value.response["resourceId"] == missing
    assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 404


def _send(url, method, path, body=None):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request(method, path, body)
    response = connection.getresponse()
    answer = json.load(response)
    connection.close()
    return response.status, answer


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/services", "{"),
        ("POST", "/services", "[]"),
        ("GET", "/services?maxResults=many", None),
        ("GET", "/nowhere", None),
        ("POST", "/_sim/config", "latency_ms=5"),
        ("GET", "/_sim/log?since=x", None),
        ("GET", "/_sim/resolve?port=80", None),
        ("GET", "/_sim/nothing", None),
    ],
)
def test_a_malformed_request_gets_a_400_with_a_message(simulator_url, method, path, body):
    status, answer = _send(simulator_url, method, path, body)
    assert status == 400
    assert answer["message"]


def _exchange(url, data):
    """Send bytes one at a time, and return the statuses that arrive before the server hangs up."""
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in data:
            connection.sendall(bytes([byte]))
        with connection.makefile() as replies:
            return re.findall(r"HTTP/1.1 (\d+)", replies.read())


def test_requests_in_pieces_on_one_connection_are_answered_in_order(simulator, simulator_url):
    simulator.configure(latency_ms=20)
    create = b'POST /services HTTP/1.1\r\nContent-Length: 16\r\n\r\n{"name": "cart"}'
    last = b"GET /services HTTP/1.1\r\nConnection: close\r\n\r\n"
    assert _exchange(simulator_url, create + create + last) == ["201", "409", "200"]


@pytest.mark.parametrize(
    "head", [b"hello", b"POST /services HTTP/1.1\r\nTransfer-Encoding: chunked"]
)
def test_an_unreadable_request_is_refused_and_its_connection_closed(simulator_url, head):
    assert _exchange(simulator_url, head + b"\r\n\r\n") == ["400"]


def test_summaries_on_the_wire_hold_no_more_than_aws_gives(make, simulator_url):
    make.group(protocolVersion="HTTP2")
    (summary,) = _send(simulator_url, "GET", "/targetgroups")[1]["items"]
    assert summary["protocol"] == "HTTP"
    assert not summary.keys() & {"protocolVersion", "config", "tags"}


def test_pages_survive_deletions_between_them(lattice, make, simulator):
    simulator.configure(page_size=2)
    services = [make.service(f"app-{number}") for number in range(5)]
    first = lattice.list_services()
    for service in services[1:3]:
        lattice.delete_service(**service)
    second = lattice.list_services(nextToken=first["nextToken"])
    names = [item["name"] for item in first["items"] + second["items"]]
    assert names == ["app-0", "app-1", "app-3", "app-4"]
    assert "nextToken" not in second


def test_pages_can_be_cut_shorter_than_was_asked(lattice, make, simulator):
    simulator.configure(max_page_size=1)
    make.service("one")
    make.service("two")
    pages = lattice.get_paginator("list_services").paginate(maxResults=100)
    assert [len(page["items"]) for page in pages] == [1, 1]


def test_a_client_token_makes_a_creation_repeatable(lattice, make, refused, simulator):
    service = make.service(clientToken="once")
    assert make.service(clientToken="once") == service
    with refused("Conflict", "other parameters"):
        make.service("other", clientToken="once")
    lattice.delete_service(**service)
    assert make.service(clientToken="once") == service
    assert simulator.state()["services"] == []


def test_a_client_token_is_forgotten_in_time(lattice, make, simulator, eventually):
    simulator.configure(token_seconds=0.05)
    service = make.service(clientToken="once")
    lattice.delete_service(**service)
    eventually(lambda: make.service(clientToken="once") != service)


def test_a_port_in_use_is_explained(simulator_url):
    port = str(urlsplit(simulator_url).port)
    command = [sys.executable, "-m", "app.sandbox.simulator", "--port", port]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert f"cannot listen on 127.0.0.1:{port}" in result.stderr
