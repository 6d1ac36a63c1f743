# Everything on, with Strimzi and KEDA.
image:
  repository: example.com/batchgate
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullSecrets: [registry]
instancePrefix: west
topology: |
  name = "invoices"

  [kafka]
  "bootstrap.servers" = "${BROKERS}"
  "security.protocol" = "SASL_SSL"
  "ssl.ca.location" = "/etc/batchgate-secrets/main-cluster-ca-cert/ca.crt"
  "sasl.mechanism" = "SCRAM-SHA-512"
  "sasl.username" = "invoices-batchgate"
  "sasl.password" = "${KAFKA_PASSWORD}"

  [source]
  partitions = 12

  [topics]
  replication = 3

  [destination]
  kind = "python"
  handler = "work:handle"
  timeout = "20s"

  [budget]
  requests = "500/min"
files:
  work.py: |
    def handle(batch):
        return {item.id: len(str(item.payload)) for item in batch.items}
env:
  BROKERS: main-kafka-bootstrap:9093
secretEnv:
  KAFKA_PASSWORD: {name: invoices-batchgate, key: password}
secretFiles: [main-cluster-ca-cert]
serviceAccount:
  annotations: {example.com/role: invoices}
podLabels: {team: billing}
podAnnotations: {example.com/owner: billing}
light:
  autoscaling: {mode: keda, maxReplicas: 20}
  nodeSelector: {pool: workers}
  tolerations:
    - {key: pool, operator: Exists}
heavy:
  resources:
    requests: {memory: 4Gi}
    limits: {memory: 4Gi}
  autoscaling: {mode: hpa}
ledger:
  enabled: true
  replicas: 2
  token: {name: ledger-token}
networkPolicy:
  enabled: true
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  ledgerFrom:
    - podSelector:
        matchLabels: {app: gateway}
  egress:
    - to:
        - podSelector:
            matchLabels: {strimzi.io/cluster: main}
      ports:
        - port: 9093
strimzi:
  cluster: main
  topics:
    enabled: true
    config:
      outcomes: {retention.ms: "2592000000"}
  user:
    enabled: true
keda:
  prometheusAddress: http://prometheus-operated.monitoring:9090
  authenticationRef: prometheus
  authModes: bearer
monitoring:
  podMonitor:
    enabled: true
    labels: {release: prometheus}
  alerts:
    enabled: true
    labels: {release: prometheus}
    alertLabels: {team: billing}
  dashboard:
    enabled: true
