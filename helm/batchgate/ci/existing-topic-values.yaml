# A topic that exists already, on a cluster where another account creates the rest.
image:
  repository: example.com/batchgate
  tag: "0.1.0"
topology: |
  name = "Orders_EU"

  [kafka]
  "bootstrap.servers" = "kafka:9093"
  "security.protocol" = "SASL_SSL"
  "sasl.mechanism" = "PLAIN"
  "sasl.username" = "${KAFKA_USER}"
  "sasl.password" = "${KAFKA_PASSWORD}"

  [source]
  topic = "shop.orders"
  start = "latest"

  [destination]
  kind = "http"
  url = "http://billing/batch"
env:
  KAFKA_USER: orders
secretEnv:
  KAFKA_PASSWORD: {name: orders-kafka, key: password}
topics:
  env:
    KAFKA_USER: admin
  secretEnv:
    KAFKA_PASSWORD: {name: admin-kafka, key: password}
serviceAccount:
  create: false
  name: orders
extraVolumes:
  - name: store
    persistentVolumeClaim: {claimName: orders-store}
extraVolumeMounts:
  - {name: store, mountPath: /store}
light:
  autoscaling: {mode: hpa}
ledger:
  enabled: true
  token: {name: ledger-token}
