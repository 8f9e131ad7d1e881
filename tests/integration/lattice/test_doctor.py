"""`reconfleet doctor` names what the Lattice controller lacks, with a remedy."""

from app.api.fleet import Fleet
from app.settings import Settings
from tasks.lattice.doctor import checks


def problems():
    found = dict(checks(Fleet(Settings.load())))
    assert "Lattice settings" in found
    return {name: problem for name, problem in found.items() if problem}


def test_each_problem_comes_with_its_remedy(shop, monkeypatch):
    with shop.calls() as calls:
        assert problems() == {}
    assert calls.writes == []
    shop.sim.configure(tagging_api=False)
    assert "DISABLE_TAGGING_SERVICE_API=true" in problems()["Tagging API access"]
    shop.sim.configure(faults=[{"operation": "ListServices", "error": "AccessDeniedException"}])
    assert "IAM policy" in problems()["VPC Lattice access"]
    with shop.without_crd("Gateway"):
        assert "Gateway" in problems()["Gateway API CRDs"]
    monkeypatch.delenv("CLUSTER_NAME")
    assert "CLUSTER_NAME is not set" in problems()["Lattice settings"]
