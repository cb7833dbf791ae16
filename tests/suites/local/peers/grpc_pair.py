"""A gRPC server and its client. Messages are plain bytes, so nothing has to be generated."""

import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc


def unary(request, context):
    context.set_trailing_metadata([("size", str(len(request)))])
    if not request:
        context.abort(grpc.StatusCode.NOT_FOUND, "nothing at 100%")
    return request[::-1]


def serve(address):
    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(unary),
        "Down": grpc.unary_stream_rpc_method_handler(lambda request, _: iter([request] * 1000)),
        "Up": grpc.stream_unary_rpc_method_handler(lambda requests, _: b"%d" % sum(map(len, requests))),
        "Both": grpc.stream_stream_rpc_method_handler(lambda requests, _: (it.upper() for it in requests)),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("Pair", methods)])
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


def call(target):
    channel = grpc.insecure_channel(target)
    answer, details = channel.unary_unary("/Pair/Unary").with_call(b"ab" * 1_000_000)
    assert answer == b"ba" * 1_000_000 and ("size", "2000000") in details.trailing_metadata()
    print("unary")
    assert list(channel.unary_stream("/Pair/Down")(b"tick")) == [b"tick"] * 1000
    print("server stream")
    assert channel.stream_unary("/Pair/Up")(iter([b"x" * 10_000] * 300)) == b"3000000"
    print("client stream")

    # Each message is sent only when the last one's answer is in, so any buffering would deadlock.
    outbox = queue.Queue()
    answers = channel.stream_stream("/Pair/Both")(iter(outbox.get, None))
    for _ in range(50):
        outbox.put(b"ping")
        assert next(answers) == b"PING"
    outbox.put(None)
    assert not list(answers)
    print("both ways")

    error = channel.unary_unary("/Pair/Unary").future(b"").exception()
    assert (error.code(), error.details()) == (grpc.StatusCode.NOT_FOUND, "nothing at 100%")
    print("error")


{"serve": serve, "call": call}[sys.argv[1]](sys.argv[2])
