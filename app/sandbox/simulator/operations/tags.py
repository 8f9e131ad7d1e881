"""Tags through Lattice, which are always current, and through the Tagging API, which may lag."""

from collections.abc import Iterator

from app.sandbox.simulator.account import Account
from app.sandbox.simulator.control import ACCOUNT_ID
from app.sandbox.simulator.errors import ApiError, invalid, not_found
from app.sandbox.simulator.resources import Json, StoredResource
from app.sandbox.simulator.table import read_page
from app.sandbox.simulator.tag_index import Tagged

_MAX_PAGE = 100
_NOT_WITH_ARNS = ("TagFilters", "ResourceTypeFilters", "ResourcesPerPage", "PaginationToken")


def list_tags_for_resource(account: Account, params: Json) -> Json:
    return {"tags": _resource(account, params).tags}


def tag_resource(account: Account, params: Json) -> Json:
    resource = _resource(account, params)
    account.retag(resource, resource.tags | params["tags"])
    return {}


def untag_resource(account: Account, params: Json) -> Json:
    resource = _resource(account, params)
    kept = {key: value for key, value in resource.tags.items() if key not in params["tagKeys"]}
    account.retag(resource, kept)
    return {}


def _resource(account: Account, params: Json) -> StoredResource:
    arn = params["resourceArn"]
    if arn.split(":")[4] != ACCOUNT_ID:
        raise ApiError("AccessDeniedException", f"{arn} belongs to another account")
    resource = account.by_id.get(arn.rpartition("/")[2])
    if resource is None or resource.arn != arn:
        raise not_found("RESOURCE", arn)
    return resource


def get_resources(account: Account, params: Json) -> Json:
    entries, token = (_by_arn if "ResourceARNList" in params else _by_filter)(account, params)
    mappings = [
        {"ResourceARN": entry.arn, "Tags": [{"Key": k, "Value": v} for k, v in entry.tags.items()]}
        for entry in entries
    ]
    return {"ResourceTagMappingList": mappings, "PaginationToken": token or ""}


def _by_arn(account: Account, params: Json) -> tuple[list[Tagged], str | None]:
    for name in _NOT_WITH_ARNS:
        if params.get(name):
            raise invalid(f"ResourceARNList cannot be used with {name}")
    known = account.tag_index.by_arn
    return [known[arn] for arn in dict.fromkeys(params["ResourceARNList"]) if arn in known], None


def _by_filter(account: Account, params: Json) -> tuple[list[Tagged], str | None]:
    size = params.get("ResourcesPerPage", _MAX_PAGE)
    if not 1 <= size <= _MAX_PAGE:
        raise invalid(f"ResourcesPerPage must be from 1 to {_MAX_PAGE}")
    if any("Key" not in each for each in params.get("TagFilters", [])):
        raise invalid("Each of TagFilters needs a Key")
    filters = [(f["Key"], frozenset(f.get("Values", []))) for f in params.get("TagFilters", [])]
    types = params.get("ResourceTypeFilters") or ["vpc-lattice"]

    def after(serial: int) -> Iterator[Tagged]:
        for entry in account.tag_index.search(filters, serial):
            if "vpc-lattice" in types or f"vpc-lattice:{entry.type}" in types:
                yield entry

    return read_page(after, params.get("PaginationToken"), min(size, account.config.max_page_size))
