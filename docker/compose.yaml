# The service on PostgreSQL, with one CPU worker. The profiles `gpu` and `ascend` add another.
name: stepcell

x-worker: &worker
  restart: unless-stopped
  depends_on:
    service: {condition: service_healthy}
  environment: &worker-environment
    STEPCELL_SERVER: http://service:8000
    # Make a token with the scope `worker` before you let workers run users' code.
    STEPCELL_TOKEN: ${STEPCELL_WORKER_TOKEN:-${STEPCELL_ADMIN_TOKEN:-}}
  networks: [workers]
  cap_drop: [ALL]
  shm_size: 1gb
  # SIGTERM gives running jobs 60 seconds to checkpoint.
  stop_grace_period: 90s

services:
  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: stepcell
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    healthcheck:
      # Over TCP: while it sets itself up, the image runs a server on the Unix socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=stepcell]
      interval: 5s
      start_period: 60s
    networks: [database]
    volumes: [database:/var/lib/postgresql/data]

  service:
    image: stepcell-service:0.1.0
    build: {context: .., dockerfile: docker/Dockerfile, target: service}
    restart: unless-stopped
    depends_on:
      database: {condition: service_healthy}
    environment:
      STEPCELL_ADMIN_TOKEN: ${STEPCELL_ADMIN_TOKEN:?choose an admin token of at least 16 characters}
      STEPCELL_DATABASE_URL: postgresql://stepcell@database/stepcell
      # Apart from the URL, where some characters would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:-}
    ports: ["${STEPCELL_LISTEN:-127.0.0.1:8000}:8000"]
    networks: [database, workers]
    cap_drop: [ALL]
    volumes: [files:/data]

  worker:
    <<: *worker
    image: stepcell-worker-cpu:0.1.0
    build: {context: .., dockerfile: docker/Dockerfile, target: worker-cpu}
    environment:
      <<: *worker-environment
      STEPCELL_CPU_SLOTS: ${STEPCELL_CPU_SLOTS:-1}
    volumes: [worker:/data]

  worker-gpu:
    <<: *worker
    profiles: [gpu]
    image: stepcell-worker-cuda:0.1.0
    build: {context: .., dockerfile: docker/Dockerfile, target: worker-cuda}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    volumes: [worker-gpu:/data]

  worker-ascend:
    <<: *worker
    profiles: [ascend]
    image: stepcell-worker-ascend:0.1.0
    build: {context: .., dockerfile: docker/Dockerfile, target: worker-ascend}
    # Add a /dev/davinciN for each further chip.
    devices: [/dev/davinci0, /dev/davinci_manager, /dev/devmm_svm, /dev/hisi_hdc]
    # The group that owns those files on the host.
    group_add: ["${ASCEND_GID:-1000}"]
    volumes:
      - worker-ascend:/data
      - /usr/local/Ascend/driver:/usr/local/Ascend/driver:ro
      - /usr/local/bin/npu-smi:/usr/local/bin/npu-smi:ro
      - /usr/local/dcmi:/usr/local/dcmi:ro
      - /etc/ascend_install.info:/etc/ascend_install.info:ro

networks:
  database: {internal: true}
  workers: {}

volumes:
  database: {}
  files: {}
  worker: {}
  worker-gpu: {}
  worker-ascend: {}
