// The benchmark's three-step saga on Restate. Arguments: the steps' service, and the address to listen on.
import { once } from "node:events";
import { Agent, request } from "node:http";
import { createServer } from "node:http2";
import { createEndpointHandler, service } from "@restatedev/restate-sdk";

const [upstream, host] = process.argv.slice(2);
const agent = new Agent({ keepAlive: true });

async function call(step) {
  const [answer] = await once(request(`http://${upstream}/step/${step}`, { method: "POST", agent }).end("{}"), "response");
  await once(answer.resume(), "end");
  return answer.statusCode;
}

async function run(context) {
  for (const step of ["reserve", "charge", "ship"]) await context.run(step, () => call(step));
  return "Completed";
}

createServer(createEndpointHandler({ services: [service({ name: "checkout", handlers: { run } })] })).listen(9080, host);
