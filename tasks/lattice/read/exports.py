"""Gather what a ServiceExport's target groups depend on."""

from dataclasses import replace

from tasks.lattice.decide.groups import export_group_config, export_ports, exported_service
from tasks.lattice.model import names
from tasks.lattice.model.aws import ServiceExport
from tasks.lattice.model.snapshots import ExportSnapshot
from tasks.lattice.read.cluster import ClusterReader


def read_export(export: ServiceExport, cluster: ClusterReader) -> ExportSnapshot:
    """Read the exported Service and its policies, and then its EndpointSlices.

    Raises Refusal, without listing those, if not even the first target group can be made.
    """
    meta = export.metadata
    path = meta.namespace, exported_service(meta.name, meta.annotations)
    if (service := cluster.service(*path)) is None:
        return ExportSnapshot(service=None)
    policy = cluster.group_policy(names.EXPORT, meta.namespace, meta.name)
    snapshot = ExportSnapshot(service, policy, policy or cluster.group_policy("Service", *path))
    _, route_type, _ = export_ports(export)[0]
    export_group_config(route_type, snapshot)
    return replace(snapshot, slices=cluster.slices(*path))
