"""Inits share a plugin cache beside running applies, and wait for none of them."""

from pathlib import Path
from zipfile import ZipFile

from tests.integration.terraform.project import real_cli

REGISTRY = {"tofu": "registry.opentofu.org", "terraform": "registry.terraform.io"}
NULL = 'resource "null_resource" "a" {}'


def packed_mirror(project):
    """A mirror of zip files, which init must unpack into the cache as it would a download."""
    relative = Path(REGISTRY[real_cli().name], "hashicorp/null")
    (program,) = (project.sandbox.directory / "providers" / relative).glob("*/*/terraform-*")
    version, platform = program.parts[-3:-1]
    folder = project.folder / "mirror" / relative
    folder.mkdir(parents=True)
    with ZipFile(folder / f"terraform-provider-null_{version}_{platform}.zip", "w") as packed:
        packed.write(program, program.name)
    config = project.folder / "mirror.rc"
    mirror = f'filesystem_mirror {{ path = "{project.folder}/mirror" }}'
    config.write_text(f"provider_installation {{\n{mirror}\n}}")
    return str(config)


def test_cold_and_warm_inits_succeed_while_an_apply_runs_the_provider(
    project, new_replica, background, monkeypatch
):
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", packed_mirror(project))
    replica, gate = new_replica(WORKSPACE_MAX_CONCURRENT_RECONCILES="4"), project.gate()
    busy = gate.resource.replace("terraform_data", "null_resource")
    slow = background(replica.converge, project.add_workspace(busy, "slow"))
    cold = [
        background(replica.converge, project.add_workspace(NULL, f"cold-{n}")) for n in range(3)
    ]
    for run in cold:
        run.result()
    gate.wait()
    warm = project.add_workspace(NULL, "warm")
    replica.converge(warm)
    assert warm.ready
    assert not slow.done()
    cache = Path(project.env["XP_TF_DIR"], "plugin-cache")
    (provider,) = cache.rglob("terraform-provider-null*")
    assert provider.resolve().is_relative_to(cache)
    gate.open()
    slow.result()
