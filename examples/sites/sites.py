"""Run a Deployment for each Site, and check every so often that the site answers."""

from functools import cache

import aiohttp
from pydantic import BaseModel, Field, HttpUrl

from app.api import AsyncContext, Controller, Requeue, Resource


class Spec(BaseModel):
    image: str
    replicas: int = Field(1, ge=0, le=20)
    url: HttpUrl
    check_seconds: float = Field(30, ge=1, alias="checkSeconds")


class Site(Resource, columns={"Image": "spec.image", "Replicas": "spec.replicas"}):
    spec: Spec


sites = Controller("example.org/v1", "Site", model=Site, concurrency=50, timeout=60)
sites.owns("apps/v1", "Deployment")


@sites.validate
def pinned(site: Site, old: Site | None) -> None:
    if site.spec.image.endswith(":latest"):
        raise ValueError("spec.image must name a version, and not :latest.")


@cache
def http() -> aiohttp.ClientSession:
    """The first run makes it, and the others share its connections."""
    return aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5))


@sites.reconcile
async def serve(site: Site, ctx: AsyncContext) -> Requeue:
    labels = {"example.org/site": site.name}
    pod = {"containers": [{"name": "web", "image": site.spec.image}]}
    spec = {
        "replicas": site.spec.replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    await ctx.apply("apps/v1", "Deployment", site.name, owned=True, spec=spec)
    try:
        async with http().get(str(site.spec.url)) as answer:
            await ctx.set_condition("Ready", answer.ok, "Answered", f"HTTP {answer.status}")
    except (aiohttp.ClientError, TimeoutError) as error:
        await ctx.set_condition("Ready", False, "Silent", type(error).__name__)
    return Requeue(after=site.spec.check_seconds)
