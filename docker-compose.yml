# `docker compose up` trains on generated data. docs/docker.md has the way to your own files and more clients.
name: fedsocial

x-confined: &confined
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-client: &client
  <<: *confined
  image: fedsocial
  pull_policy: never
  command: client data/ratings.csv --friends data/friends.csv --kit kit --out run
  # The clients share this machine, and threads that spin while they wait for a core make each many times slower.
  environment: { OMP_NUM_THREADS: "1" }
  depends_on:
    setup: { condition: service_completed_successfully }
    # Not service_healthy: clients wait for the server by themselves, and one that has its model doesn't need it.
    server: { condition: service_started }

services:
  setup:
    <<: *confined
    image: fedsocial
    build: .
    pull_policy: build
    entrypoint: python -m fedsocial.compose_setup /sites
    network_mode: none
    volumes:
      - server:/sites/server
      - client-1:/sites/client-1
      - client-2:/sites/client-2
      - client-3:/sites/client-3

  server:
    <<: *confined
    image: fedsocial
    pull_policy: never
    command: server --catalogue data/catalogue.txt --scale 1 5 --kit kit --out run
    volumes: ["server:/site"]
    healthcheck:
      # Is port 7470 (1D2E) listening (0A)? A connection without a certificate would be a failed handshake.
      test: grep -qsE ':1D2E 0+:0000 0A' /proc/net/tcp /proc/net/tcp6
      interval: 2s
      start_period: 120s
    depends_on:
      setup: { condition: service_completed_successfully }

  client-1:
    <<: *client
    volumes: ["client-1:/site"]

  client-2:
    <<: *client
    volumes: ["client-2:/site"]

  client-3:
    <<: *client
    volumes: ["client-3:/site"]

  serve:
    <<: *confined
    profiles: [serve]
    image: fedsocial
    pull_policy: never
    command: serve run --host 0.0.0.0 --port 8000
    environment:
      FEDSOCIAL_TOKEN: ${FEDSOCIAL_TOKEN:-}
    ports: ["127.0.0.1:${FEDSOCIAL_PORT:-8000}:8000"]
    networks: [page]
    volumes: ["client-1:/site:ro"]
    depends_on:
      client-1: { condition: service_completed_successfully }

networks:
  default: { internal: true }
  page:

volumes:
  server:
  client-1:
  client-2:
  client-3:
