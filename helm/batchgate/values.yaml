# The text of the topology file: --set-file topology=invoices.toml
# It is stored in a ConfigMap, so write ${VAR} for each secret and name its Secret under secretEnv.
topology: ""

# Files to put beside the topology, by name. That folder is on PYTHONPATH, so a Python handler goes here:
# --set-file 'files.work\.py=work.py'. A handler with dependencies belongs in an image of its own.
files: {}

image:
  # Build the Dockerfile and push it to a registry that the cluster can reach.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  # "sha256:...". Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

nameOverride: ""
fullnameOverride: ""

# A worker's identity is NAMESPACE.POD. Where several Kubernetes clusters run one topology, give each its own prefix,
# or their workers fence each other.
instancePrefix: ""

# Where the pods' HTTP servers listen. "0.0.0.0" also allows kubectl port-forward; an IPv6 cluster needs "[::]".
listenAddress: "0.0.0.0"

# Variables for the topology's ${VAR}: NAME: value
env: {}
# The same, from Secrets: NAME: {name: the-secret, key: its-key}
secretEnv: {}
# Secrets to mount, each at /etc/batchgate-secrets/NAME.
secretFiles: []
extraVolumes: []
extraVolumeMounts: []

serviceAccount:
  create: true
  name: ""
  annotations: {}

podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

light:
  replicas: 2
  # A worker's loop uses one core. The memory limit sets its budget for items and queues.
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 1Gi}
  # Memory that the budget leaves to the interpreter and the handler. Raise it for a handler that loads a model.
  memoryReserve: 128Mi
  tmpSize: 256Mi
  # By default, the lane's drain time and 30 s for the last commit.
  terminationGracePeriodSeconds: null
  # How long a new pod must stay ready before a rollout takes the next one.
  minReadySeconds: 10
  autoscaling:
    # "off", "hpa" or "keda". Both scale on the workers' CPU, which stays low while the destination is the bottleneck.
    mode: "off"
    minReplicas: 2
    # Never more than the partitions.
    maxReplicas: 4
    # The use of one core, in percent, to keep each worker at.
    targetCpu: 70
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # By default, pods prefer different zones and different nodes.
  topologySpreadConstraints: []

heavy:
  replicas: 1
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 1Gi}
  memoryReserve: 128Mi
  tmpSize: 1Gi
  terminationGracePeriodSeconds: null
  minReadySeconds: 10
  autoscaling:
    mode: "off"
    minReplicas: 1
    maxReplicas: 4
    targetCpu: 70
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []

ledger:
  enabled: false
  replicas: 1
  # The Secret that holds the token for the ledger's page and API, of 16 characters or more.
  token:
    name: ""
    key: token
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 512Mi}
  tmpSize: 256Mi
  service:
    type: ClusterIP
    port: 80
    annotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Runs `batchgate topics` before each install and upgrade, unless Strimzi makes the topics.
topics:
  enabled: true
  # Take the place of the workers' own, so that only this job holds the right to create topics.
  env: {}
  secretEnv: {}
  secretFiles: []
  # The job runs before the chart's ServiceAccount exists. Name one that does, if it needs an identity.
  serviceAccountName: ""
  activeDeadlineSeconds: 240
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 256Mi}
  tmpSize: 16Mi

# `helm test` runs `batchgate ping`.
test:
  enabled: true
  # Also send an item that has expired already. Its outcome appears in the outcomes topic, for the tenant batchgate-ping.
  sendItem: true
  timeoutSeconds: 120
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 256Mi}
  tmpSize: 16Mi

networkPolicy:
  enabled: false
  # Peers that may scrape the workers.
  metricsFrom: []
  # Peers that may reach the ledger.
  ledgerFrom: []
  # Egress rules for every advertised broker, the destination, and any registry or store. DNS is always allowed.
  egress: []

strimzi:
  # The Kafka resource's name.
  cluster: ""
  # The namespace that the topic and user operators watch. By default, the release's.
  namespace: ""
  topics:
    enabled: false
    # More topic settings by role, as in outcomes: {retention.ms: "2592000000"}
    config: {}
  user:
    enabled: false
    # scram-sha-512, tls or tls-external
    authentication: scram-sha-512
    extraAcls: []

keda:
  prometheusAddress: ""
  # A TriggerAuthentication for that Prometheus, and the modes that it uses, such as "bearer".
  authenticationRef: ""
  authModes: ""

monitoring:
  podMonitor:
    enabled: false
    interval: 15s
    # kube-prometheus-stack wants release: ITS-RELEASE-NAME here and on the alerts.
    labels: {}
  alerts:
    enabled: false
    labels: {}
    # Labels for every alert, for routing.
    alertLabels: {}
    # Names of alerts to leave out.
    disabled: []
    # Where your copy of docs/operations.md is served. Each alert links to its own section.
    runbookUrl: docs/operations.md
    # The shorter retention of the source and heavy topics. The alert fires at half of it.
    retentionHours: 168
    # How long a ready item may wait while others are served.
    starvationMinutes: 60
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
    annotations: {}
