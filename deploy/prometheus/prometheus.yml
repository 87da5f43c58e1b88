global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: curtsy
    static_configs:
      - targets: ["curtsy:4291"]
