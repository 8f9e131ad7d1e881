# Points the stack at a real cluster and real AWS in place of the sandbox.
# See docs/reference/sandbox.md.

# A team's module can reach whatever a worker can, so Redis needs a password.
x-redis-url: &redis-url redis://:${REDIS_PASSWORD:?Set it to some random letters and digits.}@redis:6379/0

# A name with no value is passed on from your shell or from .env.
x-settings: &settings
  REDIS_URL: *redis-url
  KUBECONFIG: /run/secrets/kubeconfig
  CONTROLLERS:
  REGION:
  AWS_ACCOUNT_ID:
  CLUSTER_NAME:
  CLUSTER_VPC_ID:
  DEFAULT_SERVICE_NETWORK:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_EC2_METADATA_DISABLED: "true"

services:
  sandbox: !reset null

  redis:
    command:
      [redis-server, --bind, 0.0.0.0, --requirepass, "${REDIS_PASSWORD}", --save, "", --maxmemory-policy, noeviction]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}

  watcher:
    environment: !override
      <<: *settings
      BIND_ADDRESS: 0.0.0.0
    secrets: [kubeconfig]
    volumes: !reset []
    depends_on: !override
      redis: {condition: service_healthy}

  worker:
    command: [reconfleet, worker]
    environment: !override
      <<: *settings
      ROUTE_MAX_CONCURRENT_RECONCILES:
      WORKSPACE_MAX_CONCURRENT_RECONCILES:
      WORKSPACE_TRUSTED_NAMESPACES:
    secrets: [kubeconfig]
    volumes: !reset []
    depends_on: !override
      redis: {condition: service_healthy}

  flower:
    environment: !override
      REDIS_URL: *redis-url
      KUBECONFIG: /run/secrets/kubeconfig
      CONTROLLERS:
      FLOWER_BASIC_AUTH:
    secrets: [kubeconfig]
    volumes: !reset []
    depends_on: !override
      redis: {condition: service_healthy}

# Copied in rather than mounted: the containers' user could not read a file of mode 0600.
secrets:
  kubeconfig: {environment: KUBECONFIG_CONTENT}
