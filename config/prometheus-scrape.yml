# A whole prometheus.yml for gridnap; or copy its two entries into yours. docs/metrics.md has the metrics.
rule_files:
  - prometheus-rules.yml

scrape_configs:
  - job_name: gridnap  # the rule GridnapDown looks for this name
    scrape_interval: 15s
    metrics_path: /metrics  # after web.prefix, if that is set
    static_configs:
      - targets: ["127.0.0.1:8740"]
    # With web.read_needs_token, or Slurm's PrivateData=nodes, put what `gridnap token prometheus --read-only`
    # prints in this file:
    # authorization:
    #   credentials_file: /etc/prometheus/gridnap-token
    # For two more series for each node:
    # params:
    #   nodes: ["1"]
