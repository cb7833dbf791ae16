"""A gRPC service that prints each call: grpc_bank.py ADDRESS [reflection]"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_reflection.v1alpha import reflection

messages, services = grpc.protos_and_services("bank.proto")
charged = set()


def note(verb, request):
    os.write(1, f"{verb} {request.order_id}\n".encode())


class Bank(services.BankServicer):
    def Charge(self, request, context):
        note("charge", request)
        charged.add(request.order_id)
        while request.gate and not os.path.exists(request.gate):
            time.sleep(0.01)
        if request.code:
            context.abort(next(code for code in grpc.StatusCode if code.value[0] == request.code), "100% no")
        token = dict(context.invocation_metadata()).get("authorization", "")
        return messages.Receipt(charge_id=f"ch-{request.order_id}", amount=request.amount, at={}, seen_token=token)

    def Refund(self, request, context):
        note("refund", request)
        return messages.Receipt()

    def Find(self, request, context):
        if request.order_id not in charged:
            context.abort(grpc.StatusCode.NOT_FOUND, "no such charge")
        return messages.Receipt(charge_id=f"found-{request.order_id}")


server = grpc.server(ThreadPoolExecutor(8))
services.add_BankServicer_to_server(Bank(), server)
if "reflection" in sys.argv:
    reflection.enable_server_reflection(["bank.v1.Bank"], server)
server.add_insecure_port(sys.argv[1])
server.start()
print("serving", flush=True)
server.wait_for_termination()
