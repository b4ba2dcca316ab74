# Trains on a schedule and serves the newest model. docs/docker.md describes it.
#   docker compose -f docker-compose.yml -f docker-compose.service.yml up --detach

x-client: &client
  restart: unless-stopped
  entrypoint: python -m fedsocial.schedule runs
  command: client data/ratings.csv --friends data/friends.csv --kit kit
  healthcheck:
    test: test -e runs/current/summary.json
    interval: 5s
    start_period: 24h

services:
  server:
    restart: unless-stopped
    entrypoint: python -m fedsocial.schedule runs
    command: server --every ${FEDSOCIAL_EVERY:-month} --catalogue data/catalogue.txt --scale 1 5 --kit kit
    healthcheck: { disable: true } # between runs it doesn't listen

  client-1: *client
  client-2: *client
  client-3: *client

  serve:
    restart: unless-stopped
    profiles: !reset []
    command: serve runs/current --host 0.0.0.0 --port 8000
    environment:
      FEDSOCIAL_WRITE_TOKEN: ${FEDSOCIAL_WRITE_TOKEN:-}
    volumes: ["client-1:/site"] # it writes events there
    depends_on:
      client-1: { condition: service_healthy }
