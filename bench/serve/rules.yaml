# Limits so high that every request is allowed, under rules that make the request pass two before it matches.
limits:
  login: { limit: 5, window: 1m }
  per-client: { limit: 1000000, window: 1h }
  total: { limit: 1000000000, window: 1h, key: global }
rules:
  - { path: /health, limits: [] }
  - { method: POST, path: /login, limits: [login, total] }
  - { path: /api/*, limits: [per-client, total] }
