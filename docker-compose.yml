# A study as a service. docs/service.md lists the variables, which may stand in a file named .env.
#
#     docker compose up --build --scale worker=4

x-hpo: &hpo
  build: .
  init: true
  user: "${PROJECT_USER:-1000:1000}"
  environment: &environment
    # The password stays out of the URL, so it may hold any character.
    HPO_STORAGE: postgresql://hpo@db:5432/hpo
    PGPASSWORD: "${POSTGRES_PASSWORD:?choose a password for the database}"
    # Each user has a directory of its own in the volume, which all may write to.
    HPO_CACHE: "/cache/${PROJECT_USER:-1000:1000}/distances"
    NUMBA_CACHE_DIR: "/cache/${PROJECT_USER:-1000:1000}/compiled"
  volumes:
    - "${PROJECT:?name the folder with the study file and its data}:/project"
    - cache:/cache
  depends_on:
    create:
      condition: service_completed_successfully

services:
  db:
    image: postgres:18
    shm_size: 256mb  # parallel queries can exhaust the default of 64 MB
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: hpo
      POSTGRES_DB: hpo
      POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?choose a password for the database}"
    volumes:
      # From version 18 on, the image keeps its data in a subdirectory for each major version.
      - database:/var/lib/postgresql
    ports:
      - "127.0.0.1:${POSTGRES_PORT:-5432}:5432"
    healthcheck:
      # Over TCP, because the server that sets up a new volume listens only on its socket.
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-p", "5432", "-U", "hpo"]
      interval: 2s
      timeout: 5s
      retries: 30

  create:
    <<: *hpo
    command: ["hpo", "run", "${STUDY_FILE:-study.toml}", "--name", "${STUDY:-birds}", "--workers", "0"]
    depends_on:
      db:
        condition: service_healthy

  worker:
    <<: *hpo
    command: ["hpo", "worker", "${STUDY:-birds}", "--workers", "1"]
    restart: "on-failure:3"
    stop_grace_period: 30s
    volumes:
      - cache:/cache

  dashboard:
    <<: *hpo
    command: ["hpo", "dashboard", "--host", "0.0.0.0", "--port", "8080"]
    restart: unless-stopped
    environment:
      <<: *environment
      HPO_DASHBOARD_PASSWORD: "${HPO_DASHBOARD_PASSWORD:?choose a password for the dashboard}"
    volumes:
      - cache:/cache
    ports:
      - "127.0.0.1:${DASHBOARD_PORT:-8080}:8080"

  # Waits for the workers to finish the study.
  export:
    <<: *hpo
    command: ["hpo", "run", "${STUDY:-birds}", "--workers", "0", "-o", "submission.csv"]

volumes:
  database:
  cache:
