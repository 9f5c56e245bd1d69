# Scrapes an engine on this machine: prometheus --config.file=ci/prometheus.yml
global:
  # A benchmark lasts a minute or two, which the default of a minute would miss.
  scrape_interval: 5s

scrape_configs:
  - job_name: servemark-engine
    static_configs:
      - targets: ["127.0.0.1:8000"]
