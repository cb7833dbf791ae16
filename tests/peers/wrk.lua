-- Arguments: the method, the path, the body, and text that every answer must have, if any. "{id}" in the path or in
-- a header is random in each request. Prints one line of JSON.
-- luacheck: globals wrk setup init request response done wrong
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method, wrk.path, wrk.body = args[1], args[2], args[3] ~= "" and args[3] or nil
  wrong = 0
  local before, after = wrk.format():match("^(.*){id}(.*)$")
  if before then
    math.randomseed(tonumber(args[5]))
    local function part() return math.random(0, 0x7fffffff) end
    request = function() return before .. string.format("%08x%08x%08x%08x", part(), part(), part(), part()) .. after end
  end
  if args[4] ~= "" then
    response = function(status, _, body)
      if status > 299 or not body:find(args[4], 1, true) then wrong = wrong + 1 end
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format('{"requests": %d, "seconds": %f, "bytes": %.0f, "failed": %d, "median_ms": %f}',
    summary.requests, summary.duration / 1e6, summary.bytes, failed, latency:percentile(50) / 1000))
end
