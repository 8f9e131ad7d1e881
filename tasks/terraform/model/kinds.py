"""The names that provider-terraform and Crossplane gave their kinds, labels and annotations."""

CLUSTER_API = "tf.upbound.io/v1beta1"
NAMESPACED_API = "tf.m.upbound.io/v1beta1"

WORKSPACE = "Workspace"
CONFIG = "ProviderConfig"
CLUSTER_CONFIG = "ClusterProviderConfig"
USAGE = "ProviderConfigUsage"
CONFIG_KINDS = {CLUSTER_API: (CONFIG,), NAMESPACED_API: (CONFIG, CLUSTER_CONFIG)}

FINALIZER = "finalizer.managedresource.crossplane.io"
IN_USE_FINALIZER = "in-use.crossplane.io"
CONFIG_LABEL = "crossplane.io/provider-config"
CONFIG_KIND_LABEL = "crossplane.io/provider-config-kind"

EXTERNAL_NAME = "crossplane.io/external-name"
PAUSED = "crossplane.io/paused"
CREATE_PENDING = "crossplane.io/external-create-pending"
CREATE_SUCCEEDED = "crossplane.io/external-create-succeeded"
CREATE_FAILED = "crossplane.io/external-create-failed"

POLL_INTERVAL = "reconfleet.io/poll-interval"

LEASE_API = "coordination.k8s.io/v1"
FLUX_API = "source.toolkit.fluxcd.io/v1"
FLUX_KINDS = ("GitRepository", "OCIRepository")
