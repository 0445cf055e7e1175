global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: fyke
    static_configs:
      - targets: ["worker-1:8080", "worker-2:8080"]
