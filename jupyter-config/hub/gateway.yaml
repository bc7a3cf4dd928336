# The gateway's agent.yaml. Users' servers never read it. A provider whose key is not set is skipped.
providers:
  - name: anthropic  # the key is ANTHROPIC_API_KEY; only the preset's default model, as none is listed
  - name: openai
    models:
      - id: gpt-6.2-sol

gateway:
  database: ${GATEWAY_DATABASE:-}
  budgets:
    default: {daily_tokens: 1000000, requests_per_minute: 120}
    groups:
      - {name: staff, daily_tokens: 10000000}
