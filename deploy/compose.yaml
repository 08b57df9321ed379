# Three members on one machine: docker compose -f deploy/compose.yaml up
#
# Clients connect to 127.0.0.1:2181,127.0.0.1:2182,127.0.0.1:2183, and the console is at http://127.0.0.1:8081/.
# ZABRA_PORT_1 to _3 and ZABRA_HTTP_PORT_1 to _3 move those ports.

x-environment: &environment
  ZOO_SERVERS: server.1=zabra1:2888:3888;2181 server.2=zabra2:2888:3888;2181 server.3=zabra3:2888:3888;2181
  ZOO_4LW_COMMANDS_WHITELIST: srvr,ruok,mntr,envi,conf,isro
  # Every client on the host arrives from the same address, Docker's.
  ZOO_MAX_CLIENT_CNXNS: "0"
  ZOO_CFG_EXTRA: admin.serverAddress=0.0.0.0
  # The first member to start makes the secret, in a volume that all three share.
  ZABRA_SECRET_FILE: /secret/secret
  ZABRA_CREATE_SECRET: "true"

x-member: &member
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      BUILDER: ${ZABRA_BUILDER:-rust:1.95-bookworm}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  zabra1:
    <<: *member
    environment:
      <<: *environment
      ZOO_MY_ID: "1"
    ports: ["127.0.0.1:${ZABRA_PORT_1:-2181}:2181", "127.0.0.1:${ZABRA_HTTP_PORT_1:-8081}:8080"]
    volumes: ["data1:/data", "datalog1:/datalog", "secret:/secret"]

  zabra2:
    <<: *member
    environment:
      <<: *environment
      ZOO_MY_ID: "2"
    ports: ["127.0.0.1:${ZABRA_PORT_2:-2182}:2181", "127.0.0.1:${ZABRA_HTTP_PORT_2:-8082}:8080"]
    volumes: ["data2:/data", "datalog2:/datalog", "secret:/secret"]

  zabra3:
    <<: *member
    environment:
      <<: *environment
      ZOO_MY_ID: "3"
    ports: ["127.0.0.1:${ZABRA_PORT_3:-2183}:2181", "127.0.0.1:${ZABRA_HTTP_PORT_3:-8083}:8080"]
    volumes: ["data3:/data", "datalog3:/datalog", "secret:/secret"]

volumes:
  data1:
  data2:
  data3:
  datalog1:
  datalog2:
  datalog3:
  secret:
