global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: batchgate
    static_configs:
      - targets: ["light:9100", "heavy:9100"]
