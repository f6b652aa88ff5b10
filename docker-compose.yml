# A whole network on one machine: a coordinator on PostgreSQL, a study lead, and three agents on
# simulated CDMs. See docs/operator.md.
name: ipev

x-ipev: &ipev
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  entrypoint: [sh, /opt/ipev/services.sh]

x-agent: &agent
  <<: *ipev
  restart: unless-stopped
  environment:
    IPEV_AGENT_FOLDER: /state/agent
    EXCHANGE: /exchange
    DATA: /data
  depends_on: &after-set-up
    simulator: {condition: service_completed_successfully}
    coordinator: {condition: service_healthy}
  healthcheck:
    test: [CMD, ipev, agent, ledger, --verify]
    interval: 60s
    start_period: 120s

services:
  database:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    networks: [store]
    environment:
      POSTGRES_USER: ipev
      POSTGRES_PASSWORD: &password ${IPEV_DATABASE_PASSWORD:?set it to a password of your own}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ipev]
      interval: 5s
      start_period: 60s

  coordinator:
    <<: *ipev
    command: [coordinator]
    restart: unless-stopped
    networks: [default, store]
    ports: ["127.0.0.1:8443:8443"]
    environment:
      ADDRESS: https://coordinator:8443
      IPEV_COORDINATOR_FOLDER: /state/coordinator
      IPEV_COORDINATOR_DATABASE: postgresql://ipev@database/ipev
      PGPASSWORD: *password
      EXCHANGE: /exchange
    volumes: ["coordinator:/state", "exchange:/exchange"]
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      test: [CMD, ipev, coordinator, health]
      interval: 10s
      start_period: 60s

  simulator:
    <<: *ipev
    command: [simulator]
    network_mode: none
    environment:
      EXCHANGE: /exchange
      DATA: /data
      PEOPLE: ${IPEV_PEOPLE:-}
    volumes: ["data:/data", "exchange:/exchange"]

  lead:
    <<: *ipev
    command: [lead, commercial, medicaid, medicare]
    environment:
      IPEV_LEAD_FOLDER: /state/lead
      EXCHANGE: /exchange
      RESULTS: /results
    volumes: ["lead:/state", "exchange:/exchange", "results:/results"]
    depends_on: *after-set-up

  commercial:
    <<: *agent
    command: [agent, commercial]
    volumes: ["commercial:/state", "exchange:/exchange", "data:/data:ro"]

  medicaid:
    <<: *agent
    command: [agent, medicaid]
    volumes: ["medicaid:/state", "exchange:/exchange", "data:/data:ro"]

  medicare:
    <<: *agent
    command: [agent, medicare]
    volumes: ["medicare:/state", "exchange:/exchange", "data:/data:ro"]

networks:
  store: {internal: true}

volumes:
  database:
  coordinator:
  lead:
  commercial:
  medicaid:
  medicare:
  data:
  exchange:
  results:
