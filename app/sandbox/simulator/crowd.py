"""Show a caller foreign resources beside its own, and leave optional members out of replies.

The foreign resources live in an account of their own, so they count towards no quota and are not
in the state. They can be listed and read. A call that would change one is refused and noted.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from app.sandbox.simulator.account import Account
from app.sandbox.simulator.errors import ApiError
from app.sandbox.simulator.model import Operation
from app.sandbox.simulator.resources import ID_PATTERN, Json
from app.sandbox.simulator.strangers import Strangers

Handler = Callable[[Account, Json], Json]

_FOREIGN_PAGE = "crowd-"
_KNOWN_TO_BE_SENT = ("headerMatches",)


class _Listing(NamedTuple):
    make: Callable[[Strangers], Json]
    items: str = "items"
    token: str = "nextToken"
    size: str = "maxResults"
    arn: str = "arn"


_LISTINGS = {
    "ListServices": _Listing(Strangers.service),
    "ListTargetGroups": _Listing(Strangers.group),
    "ListServiceNetworks": _Listing(Strangers.network),
    "ListCertificates": _Listing(
        Strangers.certificate, "CertificateSummaryList", "NextToken", "MaxItems", "CertificateArn"
    ),
}


class Crowd:
    def __init__(self, operations: Mapping[str, Operation]) -> None:
        self._account = Account()
        self._omitted: dict[str, set[str]] = {}
        strangers = Strangers(self._account)
        strangers.assortment()
        for name, listing in _LISTINGS.items():
            optional = _optional_members(operations[name], listing)
            each_alone = [{member} for member in sorted(optional)]
            for members in (*each_alone, optional - {listing.arn}, optional):
                self._omitted[listing.make(strangers)[listing.arn]] = members
        self._account.catch_up()

    def named_in(self, text: str) -> list[str]:
        """The ids of the foreign resources that a request names."""
        return [id_ for id_ in ID_PATTERN.findall(text) if id_ in self._account.by_id]

    def handle(self, operation: Operation, handler: Handler, own: Account, params: Json) -> Json:
        if listing := _LISTINGS.get(operation.name):
            return self._page(listing, handler, own, params)
        if not self.named_in(repr(params)):
            return handler(own, params)
        if operation.writes:
            raise ApiError("AccessDeniedException", "The resource belongs to someone else")
        if operation.name == "GetResources":
            key, ours = "ResourceTagMappingList", handler(own, params)
            return ours | {key: handler(self._account, params)[key] + ours[key]}
        return self._thinned(handler(self._account, params), "arn")

    def _page(self, listing: _Listing, handler: Handler, own: Account, params: Json) -> Json:
        """The foreign resources come first, so a caller that stops early misses its own."""
        token = params.get(listing.token, _FOREIGN_PAGE)
        if not token.startswith(_FOREIGN_PAGE):
            return handler(own, params)
        size = min(params.get(listing.size, own.config.page_size), own.config.max_page_size)
        rest = {listing.token: token.removeprefix(_FOREIGN_PAGE), listing.size: size}
        page = handler(self._account, params | rest)
        items = [self._thinned(item, listing.arn) for item in page[listing.items]]
        if page[listing.token]:
            return {listing.items: items, listing.token: _FOREIGN_PAGE + page[listing.token]}
        if len(items) == size:
            return {listing.items: items, listing.token: "after-0"}
        page = handler(own, params | {listing.token: "", listing.size: size - len(items)})
        return page | {listing.items: items + page[listing.items]}

    def _thinned(self, fields: Json, arn: str) -> Json:
        omitted = self._omitted.get(fields.get(arn, ""), ())
        return {name: value for name, value in fields.items() if name not in omitted}


def _optional_members(operation: Operation, listing: _Listing) -> set[str]:
    shapes = operation.api.shapes
    items = shapes[operation.spec["output"]["shape"]]["members"][listing.items]
    summary = shapes[shapes[items["shape"]]["member"]["shape"]]
    return set(summary["members"]) - set(summary.get("required", ()))


def without_empties(operation: Operation, fields: Json) -> Json:
    """Leave out each empty list and map that the model does not require, at any depth."""
    shapes = operation.api.shapes

    def pruned(reference: Json, value: object) -> object:
        shape = shapes[reference["shape"]]
        if shape["type"] == "list" and isinstance(value, list):
            return [pruned(shape["member"], item) for item in value]
        return structure(shape, value) if "members" in shape and isinstance(value, dict) else value

    def structure(shape: Json, value: Json) -> Json:
        members, kept = shape["members"], (*shape.get("required", ()), *_KNOWN_TO_BE_SENT)
        return {
            name: pruned(members[name], inner)
            for name, inner in value.items()
            if name in members and (name in kept or inner not in ([], {}))
        }

    output = operation.spec.get("output")
    return structure(shapes[output["shape"]], fields) if output else {}
