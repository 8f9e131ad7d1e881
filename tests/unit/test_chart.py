"""What the chart renders. tests/containers runs it."""

import base64
import importlib
import subprocess

import pytest
import yaml

from app.api.loading import load_controllers
from app.sandbox.binaries import tool
from app.webhook.validation import PATH
from k8s import render as generated
from tasks.terraform.settings import TerraformSettings
from tests.support.chart import K8S, HelmError, helm, render

STALE = "Run: python k8s/render.py"
COMPONENTS = ("watcher", "worker", "terraform-worker", "webhook", "flower", "redis")
READING = ("get", "list", "watch")
KEDA = {"enabled": True, "prometheusAddress": "http://prometheus.monitoring:9090"}


@pytest.fixture(autouse=True)
def lattice_settings(monkeypatch):
    for name, value in generated.LATTICE_SETTINGS.items():
        monkeypatch.setenv(name, value)


def pod(objects, component):
    return objects["Deployment", component]["spec"]["template"]["spec"]


def settings(objects, component):
    [container] = pod(objects, component)["containers"]
    return {entry["name"]: entry.get("value") for entry in container["env"]}


def granted(objects, component):
    return {
        (group, resource, verb)
        for rule in objects["ClusterRole", f"{component}.fleet"]["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def needed(*controllers):
    modules = [importlib.import_module(f"tasks.{name}.permissions") for name in controllers]
    rules = [
        ("", "events", ["create", "get", "patch"]),
        ("apiextensions.k8s.io", "customresourcedefinitions", ["get"]),
        ("reconfleet.io", "approvals", ["create", "delete", "get", "list"]),
        *(p[:3] for m in modules for p in m.PERMISSIONS),
    ]
    return {(group, resource, verb) for group, resource, verbs in rules for verb in verbs}


def test_the_rules_are_those_that_the_controllers_ask_for():
    assert generated.RULES.read_text() == generated.rules_text(), STALE


def test_the_chart_installs_our_own_crds_at_an_upgrade_too_and_keeps_them():
    assert generated.CRDS.read_text() == generated.crds_text(), STALE
    crds = [found for (kind, _), found in render().items() if kind == "CustomResourceDefinition"]
    assert {crd["spec"]["group"] for crd in crds} == {"reconfleet.io"}
    assert all(crd["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep" for crd in crds)


def test_each_role_of_a_team_writes_one_kind_of_thing():
    objects = render(controllers=["terraform"])
    written = {
        role: {what for _, what, verb in granted(objects, role) if verb not in READING}
        for role in ("viewer", "editor", "planner", "approver")
    }
    assert written == {
        "viewer": set(),
        "editor": {"workspaces", "providerconfigs"},
        "planner": {"workspaceplans"},
        "approver": {"approvals"},
    }


def test_a_cluster_too_old_for_the_admission_policy_gets_none():
    assert "ValidatingAdmissionPolicy" in helm("template", {}, "--kube-version=1.30.0")
    assert "ValidatingAdmissionPolicy" not in helm("template", {}, "--kube-version=1.29.9")


def test_install_yaml_is_the_chart_rendered():
    assert generated.INSTALL.read_text() == generated.install_text(), STALE


def test_deleting_install_yaml_deletes_no_state_and_it_holds_no_password():
    kinds = {found["kind"] for found in yaml.safe_load_all(generated.INSTALL.read_text()) if found}
    assert "Deployment" in kinds
    assert not kinds & {"Namespace", "CustomResourceDefinition", "Secret"}


def test_install_yaml_leaves_the_main_settings_to_its_config_map():
    text = generated.INSTALL.read_text()
    assert "configMapRef" in text
    assert not [word for word in ("CONTROLLERS", "MAX_CONCURRENT") if word in text]


def test_the_chart_names_the_image_of_this_version():
    assert generated.METADATA.read_text() == generated.metadata_text(), STALE
    assert pod(render(), "worker")["containers"][0]["image"] == f"reconfleet:{generated.VERSION}"


@pytest.mark.parametrize("component", COMPONENTS)
def test_a_component_can_be_placed_and_labelled_apart_from_the_others(component):
    own = {
        "nodeSelector": {"pool": "own"},
        "tolerations": [{"key": "own"}],
        "affinity": {"podAntiAffinity": {}},
        "priorityClassName": "own",
    }
    shared = {"nodeSelector": {"zone": "a"}, "priorityClassName": "shared"}
    values = {"terraformWorker": {"enabled": True}, "webhook": {"enabled": True}}
    name = component.replace("-w", "W")
    values[name] = values.get(name, {}) | own
    values[name] |= {"podLabels": {"b": "2"}, "podAnnotations": {"d": "4"}}
    objects = render(**values, **shared, podLabels={"a": "1"}, podAnnotations={"c": "3"})
    for other in COMPONENTS:
        assert pod(objects, other).items() >= (own if other == component else shared).items()
        metadata = objects["Deployment", other]["spec"]["template"]["metadata"]
        marks = (metadata["labels"] | metadata["annotations"]).keys() & set("abcd")
        assert marks == set("abcd" if other == component else "ac")


def test_a_pod_label_cannot_take_a_pod_out_of_its_deployment():
    deployment = render(podLabels={"app.kubernetes.io/name": "x"})["Deployment", "worker"]["spec"]
    assert deployment["template"]["metadata"]["labels"] == deployment["selector"]["matchLabels"]


def test_terraform_workers_can_have_an_image_of_their_own():
    own = {"enabled": True, "image": {"repository": "with-terraform"}}
    objects = render(image={"tag": "7"}, terraformWorker=own)
    assert pod(objects, "terraform-worker")["containers"][0]["image"] == "with-terraform:7"
    assert pod(objects, "worker")["containers"][0]["image"] == "reconfleet:7"


def test_redis_and_the_webhook_outrank_ordinary_pods():
    objects = render(webhook={"enabled": True})
    assert objects["PriorityClass", "critical.fleet"]["value"] > 0
    for component in ("redis", "webhook"):
        assert pod(objects, component)["priorityClassName"] == "reconfleet-critical.fleet"
    assert "riorityClass" not in str(render(priorityClass={"create": False}))


def test_a_fleet_for_some_namespaces_has_roles_there_and_nothing_cluster_wide():
    whole = render(controllers=["terraform"])
    objects = render(controllers=["terraform"], watchNamespaces=["a", "fleet"])
    assert [name for name, found in objects.items() if "namespace" not in found["metadata"]] == []
    for component in ("watcher", "worker", "flower"):
        assert settings(objects, component)["WATCH_NAMESPACES"] == "a,fleet"
        for name in (f"a/{component}.fleet", f"{component}.fleet"):
            rules = objects["Role", name]["rules"]
            assert rules == whole["ClusterRole", f"{component}.fleet"]["rules"]
            assert objects["RoleBinding", name]["subjects"][0]["namespace"] == "fleet"
    assert "priorityClassName" not in pod(objects, "redis")


def test_the_webhook_validates_the_given_resources_in_the_fleets_namespaces():
    webhook = {"enabled": True, "validate": ["example.org/v1/sites", "v1/configmaps"]}
    objects = render(controllers=["sites:sites"], watchNamespaces=["a"], webhook=webhook)
    [hook] = objects["ValidatingWebhookConfiguration", "webhook.fleet"]["webhooks"]
    places = [[*r["apiGroups"], *r["apiVersions"], *r["resources"]] for r in hook["rules"]]
    assert places == [["example.org", "v1", "sites"], ["", "v1", "configmaps"]]
    assert hook["namespaceSelector"]["matchExpressions"][0]["values"] == ["a"]
    assert (hook["clientConfig"]["service"]["path"], hook["failurePolicy"]) == (PATH, "Fail")
    assert "objectSelector" not in hook
    assert settings(objects, "webhook")["CONTROLLERS"] == "sites:sites"
    assert settings(render(webhook={"enabled": True}), "webhook")["CONTROLLERS"] == "lattice"
    assert ("MutatingWebhookConfiguration", "webhook.fleet") not in objects


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"watchNamespaces": ["a"]}, "lattice controller needs the whole cluster"),
        ({"env": {"WATCH_NAMESPACES": "a"}}, "sets WATCH_NAMESPACES itself"),
        ({"webhook": {"validate": ["example.org/v1/sites"]}}, "Set webhook.enabled"),
        ({"webhook": {"enabled": True, "validate": ["Site"]}}, "validate"),
    ],
)
def test_a_scope_or_a_validation_that_would_not_work_is_refused(values, said):
    with pytest.raises(HelmError, match=said):
        render(**values)


def test_the_webhook_can_take_its_certificate_from_cert_manager():
    issuer = {"name": "internal", "kind": "ClusterIssuer"}
    objects = render(webhook={"enabled": True, "issuerRef": issuer})
    certificate = objects["Certificate", "webhook"]["spec"]
    assert certificate["issuerRef"] == issuer
    assert certificate["dnsNames"] == ["reconfleet-webhook.fleet.svc"]
    assert (
        pod(objects, "webhook")["volumes"][0]["secret"]["secretName"] == certificate["secretName"]
    )
    hook = objects["MutatingWebhookConfiguration", "webhook.fleet"]
    source = hook["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
    assert source == "fleet/reconfleet-webhook"
    assert "caBundle" not in str(hook)
    assert ("Secret", "webhook") not in objects


@pytest.mark.parametrize("component", ["worker", "terraform-worker"])
def test_workers_that_run_workspaces_are_kept_from_instance_metadata(component):
    values = {"terraformWorker": {"enabled": component != "worker"}}
    objects = render(**values)
    policy = objects["NetworkPolicy", component]["spec"]
    assert policy["podSelector"] == objects["Deployment", component]["spec"]["selector"]
    [rule] = policy["egress"]
    blocks = [peer["ipBlock"] for peer in rule["to"] if "ipBlock" in peer]
    assert [block["except"] for block in blocks] == [["169.254.169.254/32"], ["fd00:ec2::254/128"]]
    allowed = render(**values, networkPolicy={"allowInstanceMetadata": True})
    assert ("NetworkPolicy", component) not in allowed


def test_the_workflows_pass_actionlint():
    subprocess.run([tool("actionlint"), *(K8S.parent / ".github/workflows").iterdir()], check=True)


def test_a_worker_may_do_exactly_what_its_controllers_need():
    assert granted(render(), "worker") == needed("lattice", "terraform")
    assert granted(render(controllers=["terraform"]), "worker") == needed("terraform")


def test_a_watcher_writes_nothing_but_leases():
    rights = granted(render(), "watcher")
    assert {verb for _, resource, verb in rights if resource != "leases"} == {"list", "watch"}
    rules = render()["ClusterRole", "watcher.fleet"]["rules"]
    assert all(rule["resourceNames"] for rule in rules if "leases" in rule["resources"])


def test_flower_only_reads_and_never_a_secret():
    objects = render()
    assert pod(objects, "flower")["serviceAccountName"] == "reconfleet-flower"
    assert ("tf.m.upbound.io", "workspaces", "get") in granted(objects, "flower")
    for rule in (
        objects["ClusterRole", "flower.fleet"]["rules"] + objects["Role", "flower"]["rules"]
    ):
        assert set(rule["verbs"]) <= {"get", "list"}
        assert "secrets" not in rule["resources"]


def test_flower_can_be_kept_from_the_cluster():
    objects = render(flower={"readCluster": False})
    assert pod(objects, "flower")["automountServiceAccountToken"] is False
    assert {kind for kind, name in objects if "flower" in name} == {"Deployment", "Service"}


def test_terraform_workers_can_have_their_own_deployment_and_identity():
    account = {"name": "terraform", "annotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::1"}}
    objects = render(terraformWorker={"enabled": True, "serviceAccount": account})
    assert pod(objects, "terraform-worker")["serviceAccountName"] == "terraform"
    kept = account | {"annotations": account["annotations"] | {"helm.sh/resource-policy": "keep"}}
    assert objects["ServiceAccount", "terraform"]["metadata"].items() >= kept.items()
    assert "annotations" not in objects["ServiceAccount", "worker"]["metadata"]
    for component, controller in (("worker", "lattice"), ("terraform-worker", "terraform")):
        assert settings(objects, component)["CONTROLLERS"] == controller
        assert granted(objects, component) == needed(controller)
    assert all(resource != "secrets" for _, resource, _ in granted(objects, "worker"))
    assert settings(objects, "watcher")["CONTROLLERS"] == "lattice,terraform"


def test_an_existing_service_account_is_given_the_rights_and_not_made_again():
    objects = render(worker={"serviceAccount": {"create": False, "name": "from-eksctl"}})
    assert ("ServiceAccount", "from-eksctl") not in objects
    assert pod(objects, "worker")["serviceAccountName"] == "from-eksctl"
    assert objects["ClusterRoleBinding", "worker.fleet"]["subjects"][0]["name"] == "from-eksctl"


@pytest.mark.parametrize("component", ["worker", "terraform-worker"])
def test_only_the_rights_that_save_state_outlive_the_release(component):
    objects = render(terraformWorker={"enabled": component != "worker"})
    kept = {name for name, found in objects.items() if "resource-policy" in str(found)}
    assert {name for name in kept if name[0] != "CustomResourceDefinition"} == {
        ("ServiceAccount", component),
        ("ClusterRole", f"{component}.fleet"),
        ("ClusterRoleBinding", f"{component}.fleet"),
    }


def test_every_pod_can_listen_on_ipv6():
    objects = render(env={"BIND_ADDRESS": "::"}, webhook={"enabled": True})
    assert "'0.0.0.0'" not in str(objects)
    assert "::" in pod(objects, "redis")["containers"][0]["args"]


def test_the_two_kinds_of_worker_share_no_lane():
    lattice, terraform = (
        {definition.lane for definition in load_controllers(name).values()}
        for name in ("lattice", "terraform")
    )
    assert not lattice & terraform


def test_a_controller_of_ones_own_gets_its_settings_and_only_its_own_rules():
    rule = {"apiGroups": ["example.org"], "resources": ["mirrors"], "verbs": ["get"]}
    objects = render(
        controllers=["mirror:mirrors"],
        awsRegion="",
        env={"LIMIT": 1000000, "DRY": False, "NOTE": 'a: "b"\n# c'},
        worker={"extraRules": [rule]},
    )
    expected = {"LIMIT": "1000000", "DRY": "false", "NOTE": 'a: "b"\n# c'}
    assert settings(objects, "worker").items() >= expected.items()
    assert granted(objects, "worker") == needed() | {("example.org", "mirrors", "get")}
    assert {what for _, what, _ in granted(objects, "watcher")} == {"approvals"}


def test_a_workers_own_credentials_and_files_reach_no_other_pod():
    own = {
        "env": {"AWS_PROFILE": "terraform", "DRY": False},
        "envFrom": [{"secretRef": {"name": "cloud-keys"}}],
        "extraVolumes": [{"name": "hosts", "configMap": {"name": "known-hosts"}}],
        "extraVolumeMounts": [{"name": "hosts", "mountPath": "/etc/ssh"}],
    }
    objects = render(terraformWorker={"enabled": True, **own}, env={"DRY": True})
    for word in ("AWS_PROFILE", "cloud-keys", "known-hosts", "/etc/ssh"):
        holders = [name for name, found in objects.items() if word in str(found)]
        assert holders == [("Deployment", "terraform-worker")]
    assert settings(objects, "terraform-worker")["DRY"] == "false"
    assert settings(objects, "worker")["DRY"] == "true"


def test_moving_to_another_redis_replaces_every_pod_that_uses_it():
    old, new = (render(redis={"enabled": False, "url": f"redis://:x@{host}"}) for host in "ab")
    for component in ("watcher", "worker", "flower"):
        assert old["Deployment", component]["spec"] != new["Deployment", component]["spec"]


def test_values_reach_the_processes_that_read_them():
    objects = render(routeMaxConcurrentReconciles=25, enableWorkspaceSharding=True)
    assert settings(objects, "worker")["ROUTE_MAX_CONCURRENT_RECONCILES"] == "25"
    assert "--enable-workspace-sharding" in pod(objects, "watcher")["containers"][0]["args"]
    assert pod(render(), "watcher")["containers"][0]["args"] == ["reconfleet", "watch"]


def test_the_grace_period_covers_an_apply():
    objects = render(terraformWorker={"enabled": True})
    timeout = TerraformSettings.model_fields["workspace_timeout"].default
    for component in ("worker", "terraform-worker"):
        assert pod(objects, component)["terminationGracePeriodSeconds"] >= timeout + 120


def test_an_external_redis_replaces_the_bundled_one():
    url = "sentinel://:secret@a:26379/0;sentinel://:secret@b:26379/0"
    objects = render(redis={"enabled": False, "url": url})
    assert ("Deployment", "redis") not in objects
    assert base64.b64decode(objects["Secret", "reconfleet"]["data"]["redis-url"]).decode() == url


def test_only_the_fleet_may_reach_redis_and_nobody_flower():
    objects = render()
    policy = objects["NetworkPolicy", "reconfleet"]["spec"]
    peers = {rule["ports"][0]["port"]: rule["from"] for rule in policy["ingress"]}
    assert peers.keys() == {"redis", "metrics"}
    assert peers["redis"] == [{"podSelector": policy["podSelector"]}]
    for component in ("watcher", "worker", "flower", "redis"):
        labels = objects["Deployment", component]["spec"]["template"]["metadata"]["labels"]
        assert policy["podSelector"]["matchLabels"].items() <= labels.items()


@pytest.mark.parametrize("sharding", [False, True])
def test_keda_scales_only_workers_that_gain_from_it(sharding):
    objects = render(keda=KEDA, terraformWorker={"enabled": True}, enableWorkspaceSharding=sharding)
    for component, scaled in (("worker", True), ("terraform-worker", sharding)):
        assert (("ScaledObject", component) in objects) == scaled
        assert ("replicas" in objects["Deployment", component]["spec"]) != scaled


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        *(
            ({"routeMaxConcurrentReconciles": bad}, "routeMaxConcurrentReconciles")
            for bad in ("abc", 0, -1, 2.5, 501)
        ),
        ({"routeMaxConcurrentReconcile": 5}, "routeMaxConcurrentReconcile"),
        ({"enableWorkspaceSharding": "yes"}, "enableWorkspaceSharding"),
        ({"controllers": ["latice"]}, "controllers"),
        ({"clusterVpcId": ""}, "needs clusterVpcId"),
        ({"worker": {"serviceAccount": {"name": "No Spaces"}}}, "serviceAccount"),
        ({"worker": {"serviceAccount": {"name": "reconfleet-watcher"}}}, "Give each its own"),
        (
            {"worker": {"serviceAccount": {"create": False, "annotations": {"a": "b"}}}},
            "cannot annotate",
        ),
        ({"redis": {"enabled": False}}, "set redis.url"),
        ({"redis": {"enabled": False, "url": "redis://other:6379/0"}}, "has no password"),
        ({"redis": {"url": "redis://other"}}, "would not be used"),
        ({"env": {"REDIS_URL": "redis://other"}}, "sets REDIS_URL itself"),
        ({"worker": {"env": {"POD_NAME": "a"}}}, "sets POD_NAME itself"),
        ({"env": {"WORKSPACE_ALLOW_LOCAL_STATE": True}}, "would lose state"),
        ({"keda": {"enabled": True}}, "needs keda.prometheusAddress"),
    ],
    ids=str,
)
def test_a_bad_value_is_refused_by_name(values, complaint):
    with pytest.raises(HelmError, match=complaint):
        render(**values)
