from tasks.terraform.doctor import checks


def problems(replica):
    return {name: problem for name, problem in checks(replica.runtime) if problem}


def test_each_fault_of_the_host_or_the_cluster_is_named(project, replica, monkeypatch):
    assert problems(replica) == {}
    monkeypatch.setenv("PATH", str(project.folder))
    monkeypatch.setenv("TERRAFORM_BINARY", "no-such-cli")
    monkeypatch.setenv("XP_TF_DIR", str(project.folder / "launches/work"))
    monkeypatch.setenv("WORKSPACE_STATE_NAMESPACE", "nowhere")
    found = problems(replica)
    assert set(found) == {"Terraform CLI", "git", "Work directories", "State namespace"}
    assert "TERRAFORM_BINARY" in found["Terraform CLI"]
    assert "nowhere does not exist" in found["State namespace"]
