"""Decide which calls are throttled, and which meet an injected fault."""

from random import Random

from app.sandbox.simulator.config import Fault

# The batch operations, with the list that each takes.
BATCHES = {"RegisterTargets": "targets", "DeregisterTargets": "targets", "BatchUpdateRule": "rules"}

_ONLY_FOR = {
    "unsuccessful": set(BATCHES),
    "create_failed": {
        "CreateService",
        "CreateTargetGroup",
        "CreateServiceNetworkServiceAssociation",
        "CreateServiceNetworkVpcAssociation",
    },
}


class TokenBucket:
    """Admits `rate` calls a second, after a burst of one second's worth. Rate 0 admits all."""

    def __init__(self, rate: float, now: float) -> None:
        self.rate = rate
        self._capacity = max(rate, 1)
        self._tokens = self._capacity
        self._filled_at = now

    def admits(self, now: float) -> bool:
        if not self.rate:
            return True
        self._tokens = min(self._capacity, self._tokens + (now - self._filled_at) * self.rate)
        self._filled_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


class ArmedFault:
    def __init__(self, fault: Fault, simulated: set[str]) -> None:
        """Raises ValueError for a fault that could never strike."""
        self._operations = _ONLY_FOR.get(fault.effect, simulated)
        if fault.operation != "*":
            if fault.operation not in self._operations:
                raise ValueError(
                    f"A fault with effect {fault.effect} cannot strike {fault.operation!r}. "
                    f"Use * or one of: {', '.join(sorted(self._operations))}."
                )
            self._operations = {fault.operation}
        self.fault = fault
        self._struck = 0
        self._random = Random(fault.seed)

    def strikes(self, operation: str, request_text: str) -> bool:
        if (
            self._struck == self.fault.count
            or operation not in self._operations
            or self.fault.resource not in request_text
            or self._random.random() >= self.fault.probability
        ):
            return False
        self._struck += 1
        return True
