# hutch's own image, from deploy/kubernetes/build-image. Required.
image: ""
replicas: 2

# The policy, with the fields of docs/policy.md. Its limits are those of each sandbox.
policy:
  allow: [public]

# More of the settings of docs/kubernetes.md may stand beside these.
sandboxes:
  # Also for the servers: imagePullPolicy and imagePullSecrets.
  defaults: {}
  # Those of the cluster's ranges that are not private, such as GKE's 34.118.224.0/20 for Services.
  clusterRanges: []
  templates:
    base:
      image: docker.io/library/python:3.13
      pool: 2

# A sandbox's port is at PORT-ID.DOMAIN. It needs a wildcard in DNS that leads to the Service.
domain: ""
# A Secret of the type kubernetes.io/tls, to serve HTTPS without a proxy in front.
tlsSecret: ""
# More flags for `hutch serve`, and where the policy's secrets and SSL_CERT_FILE come from. Mount
# secrets outside /etc, which the gateway may read.
args: []
env: []
envFrom: []
volumes: []
volumeMounts: []

service:
  type: ClusterIP
  port: 80
  annotations: {}

# For the servers.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 2Gi}
nodeSelector: {}
tolerations: []
