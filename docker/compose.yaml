# docker/up.sh sets the variables, and brings this up. See docs/deployment.md.
name: aptevs

x-role: &role
  image: aptevs-flwr
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    XDG_CACHE_HOME: /mnt/data
    PYTHONUNBUFFERED: "1"
  working_dir: /mnt/input
  networks: [road]
  restart: on-failure
  depends_on:
    prepare: {condition: service_completed_successfully}

x-probe: &probe
  interval: 5s
  timeout: 5s
  start_period: 120s

x-input: &input
  type: bind
  source: ${APTEVS_INPUT:-..}
  target: /mnt/input
  read_only: true

services:
  # The only one with a way out, for a dataset that is not in the image.
  prepare:
    <<: *role
    build: {context: .., dockerfile: docker/Dockerfile}
    pull_policy: build
    command: prepare --secrets /mnt/secrets ${APTEVS_SETTINGS:-} out=/mnt/results/run
    volumes: [*input, "secrets:/mnt/secrets", "data:/mnt/data", "results:/mnt/results:ro"]
    networks: [download]
    restart: "no"
    depends_on: {}

  road:
    <<: *role
    command: road --secrets /mnt/secrets --listen 0.0.0.0:9090
    volumes: [*input, "secrets:/mnt/secrets:ro"]
    healthcheck:
      <<: *probe
      test:
        - CMD
        - python
        - -c
        - >-
          import httpx, ssl;
          trust = ssl.create_default_context(cafile="/mnt/secrets/certificate.pem");
          trust.check_hostname = False;
          httpx.get("https://127.0.0.1:9090/health", verify=trust, trust_env=False).raise_for_status()

  cloud:
    <<: *role
    command: >-
      cloud --secrets /mnt/secrets --listen 0.0.0.0:9091 --road road:9090
      ${APTEVS_SETTINGS:-} out=/mnt/results/run
    volumes: [*input, "secrets:/mnt/secrets:ro", "data:/mnt/data", "results:/mnt/results"]
    # Bounded, so that a run that cannot succeed comes to an end.
    restart: on-failure:5
    depends_on:
      road: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9091"]

  edge:
    <<: *role
    command: edge --secrets /mnt/secrets --listen 0.0.0.0:9092 --cloud cloud:9091
    volumes: [*input, "secrets:/mnt/secrets:ro"]
    scale: ${APTEVS_EDGES:-8}
    healthcheck:
      <<: *probe
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]

  # Listens on nothing; the edges check it by their pings.
  vehicles:
    <<: *role
    command: host --secrets /mnt/secrets --edges edge:9092
    volumes: [*input, "secrets:/mnt/secrets:ro", "data:/mnt/data"]
    scale: ${APTEVS_HOSTS:-2}

networks:
  road: {internal: true}
  download: {}

volumes:
  data: {name: aptevs-data}
  results: {}
  secrets: {}
