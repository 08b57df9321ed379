# How many members there are. Those beyond `voters` are observers.
replicas: 3
voters: 3

# Build it with deploy/Dockerfile, and push it where the cluster can pull it.
image:
  repository: zabra
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

secret:
  # A Secret of your own that holds the keys below. Without one, the chart makes a random secret and keeps it through upgrades.
  existing: ""
  # The key whose value members prove to each other.
  key: secret
  # While that is being replaced, the key whose value is accepted as well.
  acceptedKey: ""

# More lines for zoo.cfg.
settings:
  tickTime: "2000"
  maxClientCnxns: "0"

storage:
  size: 8Gi
  # By default, the cluster's own.
  className: ""

# Unless `zabra.maxDataBytes` is set, the tree may grow to two fifths of the memory limit.
resources:
  requests:
    cpu: 250m
    memory: 1Gi
  limits:
    memory: 1Gi

podAnnotations: {}
nodeSelector: {}
tolerations: []
