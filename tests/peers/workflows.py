"""The benchmark's three-step saga on Temporal or DBOS, started by a POST.

Arguments: the engine, its server or database, the steps' service, and the address to listen on.
"""
import asyncio
import sys
import uuid
from datetime import timedelta

from aiohttp import ClientSession, web
from dbos import DBOS
from temporalio import activity, client, worker, workflow

ENGINE, BACKEND, UPSTREAM, HOST = sys.argv[1:]
STEPS = ("reserve", "charge", "ship")
sessions = []


@activity.defn
async def call(step: str) -> int:
    async with sessions[0].post(f"http://{UPSTREAM}/step/{step}", json={}) as answer:
        await answer.read()
        return answer.status


@workflow.defn(sandboxed=False)
class Checkout:
    @workflow.run
    async def run(self) -> None:
        for step in STEPS:
            await workflow.execute_local_activity(call, step, start_to_close_timeout=timedelta(seconds=30))


async def on_temporal():
    server = await client.Client.connect(BACKEND)
    await worker.Worker(server, task_queue="bench", workflows=[Checkout], activities=[call]).__aenter__()
    return lambda: server.execute_workflow(Checkout.run, id=str(uuid.uuid4()), task_queue="bench")


async def on_dbos():
    DBOS(config={"name": "bench", "system_database_url": BACKEND, "run_admin_server": False})
    durable_call = DBOS.step()(call)

    @DBOS.workflow()
    async def checkout():
        for step in STEPS:
            await durable_call(step)

    DBOS.launch()
    return checkout


async def application():
    sessions.append(ClientSession())
    checkout = await (on_temporal() if ENGINE == "temporal" else on_dbos())

    async def start(_request):
        await asyncio.shield(checkout())
        return web.Response(text="Completed")

    app = web.Application()
    app.router.add_post("/checkout/run", start)
    return app


web.run_app(application(), host=HOST, port=8080, access_log=None)
