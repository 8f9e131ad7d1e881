# The fleet against the sandbox: a real control plane and OpenTofu, and a simulated AWS.
# See docs/reference/sandbox.md.
name: reconfleet

x-program: &program
  build: {context: ., target: sandbox}
  # The sandbox's pinned programs have been tried only on x86-64. Other machines emulate it.
  platform: linux/amd64

x-settings: &settings
  REDIS_URL: redis://redis:6379/0
  KUBECONFIG: /sandbox/kubeconfig
  REGION: us-west-2
  AWS_ACCOUNT_ID: "123456789012"
  CLUSTER_NAME: sandbox
  CLUSTER_VPC_ID: vpc-0123456789abcdef0
  LATTICE_ENDPOINT: http://sandbox:4566
  AWS_ENDPOINT_URL: http://sandbox:4566
  AWS_ROLE_ARN: arn:aws:iam::123456789012:role/reconfleet
  AWS_WEB_IDENTITY_TOKEN_FILE: /sandbox/credentials/web-identity-token
  AWS_EC2_METADATA_DISABLED: "true"
  METRICS_PORT: "8080"
  HEALTH_PORT: "8081"

x-health: &health
  interval: 5s
  timeout: 10s
  start_period: 3m

x-fleet: &fleet
  <<: *program
  restart: unless-stopped
  volumes: [sandbox:/sandbox:ro]
  depends_on:
    redis: {condition: service_healthy}
    sandbox: {condition: service_healthy}
  healthcheck:
    <<: *health
    test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8081/readyz"]

services:
  redis:
    image: redis:8.8-alpine
    command:
      [redis-server, --bind, 0.0.0.0, --port, "6379", --protected-mode, "no", --save, "", --maxmemory-policy, noeviction]
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  sandbox:
    <<: *program
    command:
      [reconfleet, sandbox, --dir, /sandbox, --samples, --host, sandbox, --api-port, "6443", --lattice-port, "4566"]
    environment:
      KUBECONFIG: /sandbox/kubeconfig
    volumes: [sandbox:/sandbox]
    ports: ["127.0.0.1:6443:6443"]
    healthcheck:
      <<: *health
      test: [CMD, test, -f, /sandbox/env]

  watcher:
    <<: *fleet
    command: [reconfleet, watch, --enable-workspace-sharding]
    environment:
      <<: *settings
      BIND_ADDRESS: 0.0.0.0
    ports: ["127.0.0.1:8080:8080"]

  worker:
    <<: *fleet
    # The sandbox trusts every namespace only if this kernel cannot confine a run, as on a Mac.
    command:
      [sh, -c, "exec env $$(grep ^WORKSPACE_TRUSTED_NAMESPACES= /sandbox/env) reconfleet worker"]
    deploy: {replicas: 3}
    # Covers a Terraform run of 20 minutes. A worker with nothing running stops at once.
    stop_grace_period: 26m
    environment:
      <<: *settings
      ROUTE_MAX_CONCURRENT_RECONCILES: ${ROUTE_MAX_CONCURRENT_RECONCILES:-}
      WORKSPACE_MAX_CONCURRENT_RECONCILES: ${WORKSPACE_MAX_CONCURRENT_RECONCILES:-}
      TF_CLI_CONFIG_FILE: /sandbox/terraform.rc
      CHECKPOINT_DISABLE: "1"
      XP_TF_DIR: /tf

  flower:
    <<: *fleet
    command: [reconfleet, flower, --address, 0.0.0.0, --port, "5555"]
    environment:
      REDIS_URL: redis://redis:6379/0
      KUBECONFIG: /sandbox/kubeconfig
      FLOWER_BASIC_AUTH: none
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:5555/healthcheck"]

volumes:
  sandbox:
