# Replies for 04-typed-extraction.ipynb. The labels were written by a model for this script.
- {prompt: charged twice, replies: [{text: '{"kind": "billing", "urgent": true}'}]}
- {prompt: as a PDF, replies: [{text: '{"kind": "question", "urgent": false}'}]}
- {prompt: can log in, replies: [{text: '{"kind": "bug", "urgent": true}'}]}
- prompt: dark theme
  replies:
    - text: '{"kind": "wish", "urgent": false}'
- {prompt: legend overlaps, replies: [{text: '{"kind": "bug", "urgent": false}'}]}
