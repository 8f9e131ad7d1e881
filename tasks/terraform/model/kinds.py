"""The names of the kinds, labels and annotations of Upbound's two providers, and of ours."""

CLUSTER_API = "tf.upbound.io/v1beta1"
NAMESPACED_API = "tf.m.upbound.io/v1beta1"
TOFU_CLUSTER_API = "opentofu.upbound.io/v1beta1"
TOFU_NAMESPACED_API = "opentofu.m.upbound.io/v1beta1"
TOFU_APIS = (TOFU_CLUSTER_API, TOFU_NAMESPACED_API)
NAMESPACED_APIS = (NAMESPACED_API, TOFU_NAMESPACED_API)

WORKSPACE = "Workspace"
CONFIG = "ProviderConfig"
CLUSTER_CONFIG = "ClusterProviderConfig"
USAGE = "ProviderConfigUsage"
CONFIG_KINDS = {
    api: (CONFIG, CLUSTER_CONFIG) if api in NAMESPACED_APIS else (CONFIG,)
    for api in (CLUSTER_API, NAMESPACED_API, *TOFU_APIS)
}

FINALIZER = "finalizer.managedresource.crossplane.io"
IN_USE_FINALIZER = "in-use.crossplane.io"
STATE_FINALIZER = "reconfleet.io/state"
CONFIG_LABEL = "crossplane.io/provider-config"
CONFIG_KIND_LABEL = "crossplane.io/provider-config-kind"

EXTERNAL_NAME = "crossplane.io/external-name"
PAUSED = "crossplane.io/paused"
CREATE_PENDING = "crossplane.io/external-create-pending"
CREATE_SUCCEEDED = "crossplane.io/external-create-succeeded"
CREATE_FAILED = "crossplane.io/external-create-failed"

POLL_INTERVAL = "reconfleet.io/poll-interval"
APPROVAL = "reconfleet.io/approval"
APPROVE = "reconfleet.io/approve"
EDITED_BY = "reconfleet.io/edited-by"
SERVICE_ACCOUNT = "reconfleet.io/service-account"
DEPENDS_ON = "reconfleet.io/depends-on"
IGNORE_DEPENDENTS = "reconfleet.io/ignore-dependents-in"

LEASE_API = "coordination.k8s.io/v1"
LOCK_INFO = "app.terraform.io/lock-info"
FLUX_API = "source.toolkit.fluxcd.io/v1"
FLUX_KINDS = ("GitRepository", "OCIRepository")
