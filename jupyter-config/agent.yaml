# An example. Copy it to the directory that `jupyter --config-dir` prints, and keep what you need.
model: lab/my-model
system_prompt: Prefer Polars to pandas.

providers:
  - name: lab
    api: openai-chat
    base_url: http://127.0.0.1:8000/v1
    api_key: ${LAB_KEY}
    models:
      - {id: my-model, display_name: Mine, context_window: 128000, vision: true}

limits:
  rounds: 30

rules:
  - {decision: allow, command: pytest}
  - {decision: deny, path: patients}
