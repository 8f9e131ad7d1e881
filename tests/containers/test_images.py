"""What the images hold."""

import subprocess

from tests.containers.cluster import IMAGE, VERSION


def shell(image, script):
    argv = ["docker", "run", "--rm", "--read-only", "--network=none", "-e", "CHECKPOINT_DISABLE=1"]
    return subprocess.check_output([*argv, image, "sh", "-ec", script], text=True)


def test_the_production_image_runs_its_programs_on_a_read_only_filesystem():
    said = shell(IMAGE, "id; tofu version; git --version; reconfleet --help; pip list")
    assert "uid=65532(reconfleet) gid=65532(reconfleet)" in said
    assert ["reconfleet", VERSION] in map(str.split, said.splitlines())
    assert "OpenTofu v" in said
    assert "rattler" not in said


def test_the_production_image_is_at_most_550_mb():
    layers = ["docker", "history", "--human=false", "--format={{.Size}}", IMAGE]
    assert sum(map(int, subprocess.check_output(layers).split())) <= 550e6


def test_the_sandbox_image_holds_one_copy_of_each_program_that_it_runs():
    programs = r"find /opt/cache /usr/local/bin -type f \( -name 'kube*' -o -name tofu \) -size +9M"
    found = sorted(shell("reconfleet-sandbox", programs + r" -printf '%f\n'").split())
    assert found == ["kube-apiserver", "kube-controller-manager", "kubectl", "tofu"]
