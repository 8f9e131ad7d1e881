"""The AWS account as one run of a policy or a network sees it: each read is made once."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from app.api import Pending
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import CONFLICT, AwsError
from tasks.lattice.aws.inventory import Inventory
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json
from tasks.lattice.model.writes import Write


class Account:
    def __init__(self, aws: Aws, inventory: Inventory) -> None:
        self.aws, self.inventory, self.settings = aws, inventory, aws.settings
        self._answers: dict[str, Any] = {}

    def get(self, operation: str, **params: str) -> Json:
        return dict(self._once(self.aws.call, operation, params))

    def items(self, operation: str, **params: str) -> list[Json]:
        return list(self._once(self.aws.items, operation, params))

    def tags(self, arn: str) -> dict[str, str]:
        return dict(self.get("ListTagsForResource", resourceArn=arn).get("tags", {}))

    @property
    def managed_by_tag(self) -> dict[str, str]:
        return {names.MANAGED_BY: self.aws.managed_by}

    def is_ours(self, arn: str) -> bool:
        return self.tags(arn).get(names.MANAGED_BY) == self.aws.managed_by

    def is_shared(self, arn: str) -> bool:
        """Whether the resource is another account's."""
        return arn.split(":")[4] != self.aws.account

    def apply(self, writes: Iterable[Write]) -> None:
        """Make the writes in order. Reads after this are fresh."""
        self._answers.clear()
        for write in writes:
            try:
                self.aws.write(write.operation, write.what, **write.params)
            except AwsError as error:
                if error.code == CONFLICT:
                    raise Pending(f"Waiting to change the {write.what}. {error}") from None
                raise

    def _once(self, read: Callable[..., Any], operation: str, params: Json) -> Any:
        if (key := json.dumps([operation, params])) not in self._answers:
            self._answers[key] = read(operation, **params)
        return self._answers[key]
