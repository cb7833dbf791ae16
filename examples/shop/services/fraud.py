"""The fraud check: gRPC, with server reflection."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_reflection.v1alpha import reflection

messages, services = grpc.protos_and_services("fraud.proto")


class Fraud:
    def Check(self, request: Any, context: Any) -> Any:
        if request.amount > 1_000_000:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "nobody orders that much")
        return messages.CheckResponse(needs_review=request.amount > 100_000)


def serve(address: str) -> None:
    server = grpc.server(ThreadPoolExecutor(4))
    services.add_FraudServicer_to_server(Fraud(), server)
    reflection.enable_server_reflection(["fraud.v1.Fraud"], server)
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()
