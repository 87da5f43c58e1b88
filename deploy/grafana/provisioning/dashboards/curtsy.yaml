apiVersion: 1
providers:
  - name: curtsy
    type: file
    options:
      path: /etc/grafana/dashboards
