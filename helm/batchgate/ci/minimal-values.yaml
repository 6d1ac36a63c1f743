image:
  repository: example.com/batchgate
topology: |
  name = "invoices"

  [kafka]
  "bootstrap.servers" = "kafka:9092"

  [destination]
  kind = "http"
  url = "http://billing/batch"
