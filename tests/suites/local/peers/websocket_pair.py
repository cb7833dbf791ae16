"""A WebSocket echo server and its client."""

import asyncio
import os
import sys

import websockets


async def echo(socket):
    async for message in socket:
        await socket.send(message)


async def serve(host, port):
    async with websockets.serve(echo, host, port):
        await asyncio.Future()


async def call(host, port):
    async with websockets.connect("ws://svc/", host=host, port=port) as socket:
        for message in ["hello", os.urandom(900_000), "é" * 1000]:
            await socket.send(message)
            assert await socket.recv() == message
        await (await socket.ping())
    print("closed with", socket.close_code)


asyncio.run({"serve": serve, "call": call}[sys.argv[1]](sys.argv[2], int(sys.argv[3])))
