# Set the variables below, then `docker compose up --build`. Put a proxy with TLS in front of port 8000.
name: agent-ext-hub

services:
  proxy:
    image: quay.io/jupyterhub/configurable-http-proxy:5
    command: [--port=8000, --api-ip=0.0.0.0, --api-port=8001, "--error-target=http://hub:8081/hub/error"]
    environment:
      CONFIGPROXY_AUTH_TOKEN: ${PROXY_TOKEN:?make one with `openssl rand -hex 32`}
    ports: ["127.0.0.1:8000:8000"]
    restart: unless-stopped

  hub:
    image: agent-ext-hub
    build: {context: ../.., dockerfile: jupyter-config/hub/Dockerfile}
    command: [jupyterhub, -f, /etc/jupyterhub/compose_hub.py]
    user: root
    working_dir: /srv/hub
    environment:
      CONFIGPROXY_AUTH_TOKEN: ${PROXY_TOKEN}
      GATEWAY_TOKEN: ${GATEWAY_TOKEN:?make one with `openssl rand -hex 32`}
      HUB_ADMINS: ${HUB_ADMINS:?GitHub names, with spaces between}
      HUB_USERS: ${HUB_USERS:-}
      OAUTH_CLIENT_ID: ${OAUTH_CLIENT_ID:?of a GitHub OAuth app}
      OAUTH_CLIENT_SECRET: ${OAUTH_CLIENT_SECRET:?of that app}
      OAUTH_CALLBACK_URL: ${HUB_URL:-http://127.0.0.1:8000}/hub/oauth_callback
    volumes:
      - ./compose_hub.py:/etc/jupyterhub/compose_hub.py:ro
      - /var/run/docker.sock:/var/run/docker.sock
      - hub:/srv/hub
    depends_on: [proxy]
    restart: unless-stopped

  # The only container that has the keys.
  gateway:
    image: agent-ext-hub
    pull_policy: never
    command: [jupyter, agent, gateway]
    environment:
      AGENT_EXT_CONFIG: /etc/gateway/gateway.yaml
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      JUPYTERHUB_API_TOKEN: ${GATEWAY_TOKEN}
      JUPYTERHUB_API_URL: http://hub:8081/hub/api
      JUPYTERHUB_CLIENT_ID: service-agent-gateway
      JUPYTERHUB_SERVICE_NAME: agent-gateway
      JUPYTERHUB_SERVICE_PREFIX: /services/agent-gateway/
      JUPYTERHUB_SERVICE_URL: http://0.0.0.0:8765
    volumes:
      - ./gateway.yaml:/etc/gateway/gateway.yaml:ro
      - ledger:/home/jovyan
    depends_on: [hub]
    restart: unless-stopped

networks:
  default: {name: agent-ext-hub}

volumes:
  hub: {}
  ledger: {}
