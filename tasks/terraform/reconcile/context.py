"""One pass over one Workspace: what it has to hand, and the step that it has reached."""

from dataclasses import dataclass

from tasks.terraform.act.cli_workspace import Session
from tasks.terraform.act.prepare import Site, prepare
from tasks.terraform.act.provider_config import use_config
from tasks.terraform.act.state.claims import Claims
from tasks.terraform.act.state.journal import Journal
from tasks.terraform.engine.client import Cluster
from tasks.terraform.engine.tracked import Subject
from tasks.terraform.read.inputs import resolve


@dataclass
class Progress:
    """Names the step that failed, in Crossplane's words."""

    step: str = "connect"

    @property
    def event_reason(self) -> str:
        if self.step == "connect":
            return "CannotConnectToProvider"
        return f"Cannot{self.step.capitalize()}ExternalResource"


@dataclass(frozen=True)
class Visit:
    subject: Subject
    site: Site
    journal: Journal
    claims: Claims
    cluster: Cluster
    replica: str
    progress: Progress

    def connect(self) -> Session:
        """Resolve the Workspace's references, and make its work directory ready for the CLI."""
        workspace = self.subject.first
        config = use_config(workspace, self.cluster)
        inputs = resolve(workspace, config, self.cluster, self.site.redactor)
        prepared = prepare(self.site, inputs, self.journal)
        return Session(
            self.subject, self.site, prepared, self.journal, self.claims, self.cluster, self.replica
        )
