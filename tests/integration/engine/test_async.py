"""An `async def` run may do what any other may, and ends when any other would."""

import asyncio
import inspect
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.api import AsyncContext, Context, Controller, Job, Key, Kind, Pending, Plugin, Requeue
from app.core.errors import Interrupted
from app.kube.transport import Transport
from tests.support.inline import Inline
from tests.support.probes import API


def test_a_reconciler_and_a_cleanup_run_and_share_a_loop(run, probes):
    controller, loops = Controller(API, "Probe"), []

    @controller.reconcile
    async def reconcile(probe, ctx):
        loops.append(asyncio.get_running_loop())
        await asyncio.gather(*(ctx.set_status(**{f"n{n}": n}) for n in range(8)))
        return Requeue(5)

    @controller.cleanup
    async def cleanup(probe, ctx):
        loops.append(asyncio.get_running_loop())

    assert (run(controller).after_seconds, len(probes.status("a"))) == (5, 8)
    probes.kube.delete(API, "Probe", probes.namespace, "a")
    assert (run(controller).error, probes.get("a"), loops[0]) == (None, None, loops[1])


def test_a_job_and_a_start_function_share_that_loop(run, sandbox):
    loops = []

    async def note(_):
        loops.append(asyncio.get_running_loop())

    plugin = Plugin("jobs", [Job("Sweep", note, every=30)])
    plugin.on_start(note)
    plugin._parts.starts[0](None)
    outcome = Inline(sandbox, plugin).run(Key("reconfleet.io", "Sweep", "", "fleet"))
    assert (outcome.after_seconds, loops[0]) == (30, loops[1])


def test_it_has_all_that_a_context_has(run):
    async def reconcile(probe, ctx):
        assert [n for n in vars(Context) if n[0] != "_" and not hasattr(ctx, n)] == []
        assert inspect.iscoroutinefunction(AsyncContext.apply)
        [found] = await ctx.kube.with_timeout(2).list_metadata(API, "Probe", probe.namespace)
        await ctx.store.update({"seen": {"name": found["metadata"]["name"]}})
        assert await ctx.store.get("seen") == {"name": "a"}

    assert run(reconcile).error is None


def test_a_run_past_its_timeout_is_cancelled_and_gives_up_its_lock(run):
    ended = []

    async def hang(probe, ctx):
        try:
            async with ctx.lock("x"):
                await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            ended.append(True)

    async def take(probe, ctx):
        async with ctx.lock("x", timeout=3):
            pass

    assert ("passed its timeout" in run(hang, timeout=0.5).error, ended) == (True, [True])
    assert run(take).error is None


def test_a_run_that_loses_its_lease_is_cancelled(run):
    async def hang(probe, ctx):
        ctx._context._lease.hold.end()
        await asyncio.Event().wait()

    assert "lost its lease" in run(hang).error


def test_a_task_that_outlives_its_run_has_no_lease(run):
    checks = []

    async def reconcile(probe, ctx):
        checks.append(ctx.check)

    assert run(reconcile).error is None
    with pytest.raises(Interrupted, match="lost its lease"):
        checks[0]()


def test_a_lock_that_a_run_gave_up_waiting_for_is_not_kept(run):
    async def read(ctx):
        async with ctx.lock("x", shared=True):
            pass

    async def reconcile(probe, ctx):
        async with ctx.lock("x"):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(read(ctx), 0.2)
        async with ctx.lock("x", timeout=3):  # After a write, the waiting reader goes first.
            pass

    assert run(reconcile).error is None


def test_a_slow_call_holds_up_its_own_run_and_no_other(run, probes, monkeypatch):
    began, answer, send = threading.Event(), threading.Event(), Transport.send

    def slow(self, method, path, **options):
        if path.endswith("/slow"):
            began.set()
            answer.wait(60)
        return send(self, method, path, **options)

    async def reconcile(probe, ctx):
        if probe.name == "b":
            ctx.left_behind = asyncio.create_task(ctx.get("v1", "ConfigMap", "slow"))
            await asyncio.to_thread(began.wait)
        else:
            await ctx.set_status(done=True)

    monkeypatch.setattr(Transport, "send", slow)
    probes.put("b")
    run(reconcile)
    key = Kind.of(API, "Probe").key
    with ThreadPoolExecutor() as threads:
        held = threads.submit(run.inline.run, key(probes.namespace, "b"))
        assert began.wait(60)
        assert (run.inline.run(key(probes.namespace, "a")).error, held.done()) == (None, False)
        answer.set()
        assert held.result().error is None


@pytest.mark.parametrize(
    ("step", "error", "after"),
    [(lambda: sys.exit(3), "SystemExit: 3", None), (lambda: wait(), None, 7)],
)
def test_what_a_task_raises_ends_only_its_run(run, step, error, after):
    async def task():
        step()

    async def reconcile(probe, ctx):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(task())

    outcome = run(reconcile)
    assert (outcome.error, after and outcome.after_seconds) == (error, after)


def wait():
    raise Pending("Soon.", after=7)


def test_a_function_that_runs_in_the_watcher_cannot_be_async():
    async def chosen(probe): ...

    controller = Controller(API, "Probe")
    for register in (controller.selects, controller.depends_on("v1", "Secret")):
        with pytest.raises(ValueError, match="chosen must be quick"):
            register(chosen)
