# A coordinator and two workers on one machine. docs/deploy.md has the steps.
name: flakesift

x-flakesift: &flakesift
  image: ${FLAKESIFT_IMAGE:-flakesift}
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  coordinator:
    <<: *flakesift
    command:
      - coordinator
      - --listen=0.0.0.0:7433
      - --http=0.0.0.0:7434
      - --store=/data/store
      - --keep-jobs=90d
      - --submit-token-file=/run/secrets/submit
      - --worker-token-file=/run/secrets/worker
      - --read-token-file=/run/secrets/read
    ports: ["127.0.0.1:7433:7433", "127.0.0.1:7434:7434"]
    volumes: ["store:/data"]
    secrets: [submit, worker, read]
    read_only: true
    stop_grace_period: 30s

  worker:
    <<: *flakesift
    image: ${FLAKESIFT_WORKER_IMAGE:-${FLAKESIFT_IMAGE:-flakesift}}
    command: [worker, "--coordinator=http://coordinator:7433", --work-dir=/cache, --token-file=/run/secrets/worker]
    secrets: [worker]
    depends_on: [coordinator]
    stop_grace_period: 5m10s
    deploy:
      replicas: 2
      resources:
        limits: { cpus: "2", memory: 4G }

volumes:
  store:

secrets:
  submit: { file: tokens/submit }
  worker: { file: tokens/worker }
  read: { file: tokens/read }
