-- wrk's requests, as a gateway would send them. Arguments: the first client, how many clients, requests per write.
local first, clients, depth
local sent = 0
local cache = {}

local function ask(client)
  local address = string.format("%d.%d.%d.%d", 10 + math.floor(client / 2^24), math.floor(client / 2^16) % 256,
    math.floor(client / 2^8) % 256, client % 256)
  return "GET /check HTTP/1.1\r\nHost: rateshield\r\nX-Forwarded-For: " .. address ..
    "\r\nX-Forwarded-Host: example.com\r\nX-Forwarded-Method: GET\r\nX-Forwarded-Uri: /api/items?page=2\r\n\r\n"
end

function init(args)
  first, clients, depth = tonumber(args[1]), tonumber(args[2]), tonumber(args[3])
  if depth == 1 then
    for i = 0, clients - 1 do cache[i] = ask(first + i) end
  end
end

function request()
  local batch = {}
  for i = 1, depth do
    batch[i] = cache[sent % clients] or ask(first + sent % clients)
    sent = sent + 1
  end
  return table.concat(batch)
end
