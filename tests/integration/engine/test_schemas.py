"""A CRD made from a model takes what the model takes, and the API server accepts the CRD."""

from datetime import datetime
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, HttpUrl, create_model

from app.api import Condition, KubeError, crd_from_models, with_conditions

API = "schemas.example.org/v1"


class Colour(Enum):
    RED = "red"


class Disk(BaseModel):
    size: int


class Url(BaseModel):
    address: str


class Tree(BaseModel):
    branches: list["Tree"]


FIELDS = {
    "positive": (Annotated[int, Field(gt=0, lt=10)], [1, 9], [0, 10]),
    "even": (Annotated[int, Field(multiple_of=2)], [2], [3]),
    "port": (int | str, [80, "http"], [[], {}, 1.5]),
    "number": (int | float, [1, 1.5], ["1"]),
    "choice": (Literal["a"] | Colour, ["a", "red"], ["b"]),
    "pair": (tuple[int, int], [[1, 2]], [[1], [1, "2"]]),
    "names": (set[str], [["a", "b"]], [["a", "a"]]),
    "limits": (Annotated[dict[str, int], Field(max_length=1)], [{"a": 1}], [{"a": 1, "b": 2}]),
    "matching": (dict[Annotated[str, Field(pattern="^a")], int], [{"a": 1}], [{"a": "x"}]),
    "holes": (list[int | None], [[1, None]], [["a"]]),
    "at": (datetime, ["2026-01-01T00:00:00Z"], ["noon"]),
    "link": (HttpUrl, ["https://example.org/"], [1]),
    "anything": (Any, [1, {"a": [1]}], []),
    "conditions": (list[Condition], [with_conditions([], [Condition("A", None, "B")], 1)], [[1]]),
}


def crd_of(**annotations):
    spec = create_model("Spec", **{name: (a | None, None) for name, a in annotations.items()})
    return crd_from_models(API, "Sample", "samples", spec=spec, status=None)


@pytest.fixture(scope="module")
def create(sandbox, kube):
    annotations = {name: annotation for name, (annotation, _, _) in FIELDS.items()}
    sandbox.wait_served(kube.create(crd_of(**annotations)))
    metadata = {"namespace": "default", "generateName": "t-"}
    head = {"apiVersion": API, "kind": "Sample", "metadata": metadata}
    return lambda name, value: kube.create(head | {"spec": {name: value}})["spec"][name]


@pytest.mark.parametrize("name", FIELDS)
def test_the_server_keeps_what_fits_and_refuses_the_rest(create, name):
    _, good, bad = FIELDS[name]
    assert [create(name, value) for value in good] == good
    for value in bad:
        with pytest.raises(KubeError, match=rf"spec\.{name}"):
            create(name, value)


@pytest.mark.parametrize("annotation", [Disk | Url, bool | str, Tree, tuple[int, str]])
def test_a_type_that_a_crd_cannot_hold_is_refused_by_its_field(annotation):
    with pytest.raises(ValueError, match=r"Spec\.value"):
        crd_of(value=annotation)
