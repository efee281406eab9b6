# The daemon, Prometheus, Alertmanager and Grafana on one machine. docs/deploy.md has the steps.
name: stream-topk

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-built: &built
  build:
    context: ..
    dockerfile: deploy/docker/Dockerfile

services:
  # Makes the keys on the first start. Prometheus gets a copy of the token and no other key.
  keygen:
    <<: [*confined, *built]
    entrypoint: [sh, -c, "stream-topk keygen /keys && install -m 444 /keys/token /token/token"]
    network_mode: none
    volumes:
      - keys:/keys
      - token:/token

  stream-topk:
    <<: [*confined, *built]
    restart: unless-stopped
    stop_grace_period: 1m
    depends_on:
      keygen:
        condition: service_completed_successfully
    ports:
      - 127.0.0.1:5750:5750
      - 127.0.0.1:8750:8750
    networks: [default, metrics]
    volumes:
      - data:/data
      - keys:/keys:ro
      - ./stream-topk.toml:/opt/stream-topk/etc/stream-topk.toml:ro

  # Prometheus has no login, so it has no published port.
  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    depends_on:
      keygen:
        condition: service_completed_successfully
    networks: [metrics]
    volumes:
      - prometheus:/prometheus
      - token:/token:ro
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/rules.yml:/etc/prometheus/rules.yml:ro

  # It has no login either. It joins the default network to reach its receivers.
  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    networks: [default, metrics]
    volumes:
      - alertmanager:/alertmanager
      - ./alertmanager/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    ports:
      - 127.0.0.1:3000:3000
    networks: [default, metrics]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_USERS_ALLOW_SIGN_UP: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/boards/stream-topk.json
      # Each of these would otherwise call another site.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/stream-topk.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/stream-topk.yml:ro
      - ./grafana/board.json:/etc/grafana/boards/stream-topk.json:ro

networks:
  metrics:
    internal: true

volumes:
  data:
  keys:
  token:
  prometheus:
  alertmanager:
  grafana:
