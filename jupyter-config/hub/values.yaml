# For the Zero to JupyterHub chart, with the gateway as a second container in the Hub's pod.
# Push the Dockerfile's image, name it in both places below, add your authenticator, and make these first:
#   kubectl create configmap agent-gateway --from-file=gateway.yaml
#   kubectl create secret generic agent-gateway --from-literal=ANTHROPIC_API_KEY=...
# With GATEWAY_DATABASE=postgresql://... in the secret too, the ledger moves off the Hub's volume.
hub:
  services:
    agent-gateway:
      url: http://hub:8765
      oauth_no_confirm: true
  loadRoles:
    user:
      scopes: [self, "access:services!service=agent-gateway"]
  config:
    Spawner:
      server_token_scopes:
        - users:activity!user
        - access:servers!server
        - access:services!service=agent-gateway
  service:
    extraPorts:
      - {name: agent-gateway, port: 8765, targetPort: 8765}
  networkPolicy:
    ingress:
      - ports: [{port: 8765}]
        from:
          - podSelector:
              matchLabels: {hub.jupyter.org/network-access-hub: "true"}
  extraVolumes:
    - name: agent-gateway
      configMap: {name: agent-gateway}
  extraContainers:
    - name: agent-gateway
      image: registry.example.org/agent-ext-hub:1
      args: [jupyter, agent, gateway]
      envFrom:
        - secretRef: {name: agent-gateway}
      env:
        - {name: AGENT_EXT_CONFIG, value: /etc/gateway/gateway.yaml}
        - {name: JUPYTER_DATA_DIR, value: /srv/gateway}
        - {name: JUPYTERHUB_API_URL, value: "http://127.0.0.1:8081/hub/api"}
        - {name: JUPYTERHUB_CLIENT_ID, value: service-agent-gateway}
        - {name: JUPYTERHUB_SERVICE_NAME, value: agent-gateway}
        - {name: JUPYTERHUB_SERVICE_PREFIX, value: /services/agent-gateway/}
        - {name: JUPYTERHUB_SERVICE_URL, value: "http://0.0.0.0:8765"}
        - name: JUPYTERHUB_API_TOKEN
          valueFrom:
            secretKeyRef: {name: hub, key: hub.services.agent-gateway.apiToken}
      volumeMounts:
        - {name: agent-gateway, mountPath: /etc/gateway, readOnly: true}
        - {name: pvc, mountPath: /srv/gateway, subPath: agent-gateway}
      securityContext: {runAsUser: 1000, allowPrivilegeEscalation: false}

proxy:
  chp:
    networkPolicy:
      egress: &to-gateway
        - ports: [{port: 8765}]
          to:
            - podSelector:
                matchLabels: {app: jupyterhub, component: hub}

singleuser:
  image: {name: registry.example.org/agent-ext-hub, tag: "1"}
  extraEnv:
    AGENT_EXT_GATEWAY: http://hub:8765/services/agent-gateway/
  networkPolicy:
    egress: *to-gateway
