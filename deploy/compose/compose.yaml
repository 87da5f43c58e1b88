# curtsy between an example scraper and a rate-limited practice site, watched by Prometheus and Grafana.
#   docker compose up --build
# The dashboard is at http://localhost:3000. Ports are published on loopback only.
name: curtsy

services:
  curtsy:
    build: ../..
    environment:
      CURTSY_CONFIG: /etc/curtsy/curtsy.toml
      # The status page at http://localhost:4291 needs a token, since your browser is outside the container.
      CURTSY_ADMIN__TOKEN: ${CURTSY_ADMIN__TOKEN:-}
    ports:
      - 127.0.0.1:4290:4290
      - 127.0.0.1:4291:4291
    volumes:
      - ./curtsy.toml:/etc/curtsy/curtsy.toml:ro
      - state:/var/lib/curtsy
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s # longer than `drain`
    restart: unless-stopped

  scraper:
    image: docker.io/library/python:3.13-alpine
    command: [python, -u, /scraper.py, "http://site:8080", "http://curtsy:4291/ca.pem"]
    environment:
      http_proxy: http://curtsy:4290
      https_proxy: http://curtsy:4290
      no_proxy: curtsy
    volumes:
      - ./scraper.py:/scraper.py:ro
    user: nobody
    init: true
    depends_on:
      curtsy:
        condition: service_healthy
      site:
        condition: service_started

  site:
    image: docker.io/library/nginx:1.28-alpine
    volumes:
      - ./site.conf:/etc/nginx/conf.d/default.conf:ro

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - metrics:/prometheus

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/curtsy.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  state:
  metrics:
