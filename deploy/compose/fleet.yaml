# Adds Redis, a second curtsy and a second scraper. Together the two stay under the practice site's one limit.
#   docker compose -f compose.yaml -f fleet.yaml up --build
services:
  redis:
    image: docker.io/library/redis:7.4-alpine
    command: [redis-server, --appendonly, "yes"]
    volumes:
      - redis:/data

  curtsy:
    environment:
      CURTSY_FLEET__REDIS: redis://redis:6379
    depends_on: [redis]

  curtsy-2:
    extends: { file: compose.yaml, service: curtsy }
    environment:
      CURTSY_FLEET__REDIS: redis://redis:6379
      # It signs with the first one's CA, so a scraper can use either.
      CURTSY_TLS__CA_CERT: /first/ca.pem
      CURTSY_TLS__CA_KEY: /first/ca.key
    ports: !reset []
    volumes:
      - state-2:/var/lib/curtsy
      - state:/first:ro
    depends_on:
      curtsy:
        condition: service_healthy

  scraper-2:
    extends: { file: compose.yaml, service: scraper }
    environment:
      http_proxy: http://curtsy-2:4290
      https_proxy: http://curtsy-2:4290
    depends_on:
      curtsy-2:
        condition: service_healthy

  prometheus:
    volumes:
      - ../prometheus/fleet.yml:/etc/prometheus/prometheus.yml:ro

volumes:
  redis:
  state-2:
