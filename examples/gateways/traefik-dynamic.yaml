# Traefik on :8080 asks rateshield on :8470 about each request for an application on :3000.
#   traefik --entryPoints.web.address=127.0.0.1:8080 --providers.file.filename=traefik-dynamic.yaml
http:
  routers:
    application:
      rule: PathPrefix(`/`)
      middlewares: [rateshield]
      service: application
  middlewares:
    rateshield:
      forwardAuth:
        address: http://127.0.0.1:8470/check
        # Traefik then writes every X-Forwarded-* header itself.
        trustForwardHeader: false
  services:
    application:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
