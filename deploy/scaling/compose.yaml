# The example service `crates/zabra/examples/replica`. Compose resolves the service's name to all of its replicas, so
# `docker compose up --detach --scale replica=7` is all that it takes to resize the ensemble. `deploy/scaling/run` makes the image.

services:
  replica:
    image: ${REPLICA_IMAGE:?}
    command: [/bin/replica]
    environment:
      REPLICAS: replica:2888
      SECRET: ${REPLICA_SECRET:?}
    user: "1000:1000"
    volumes: [/data]
    # Leaving takes up to 15 s.
    stop_grace_period: 30s
    read_only: true
    cap_drop: [ALL]
