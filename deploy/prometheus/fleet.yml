# prometheus.yml for a fleet. Scrape each instance by its own address, never through a load balancer.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: curtsy
    static_configs:
      - targets: ["curtsy:4291", "curtsy-2:4291"]
