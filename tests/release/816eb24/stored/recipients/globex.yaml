version: 1
id: fb8a8642-f2df-485b-a83b-b255a000595d
shares:
- s
properties:
  tenant: DE
tokens:
- sha256: f2c333b92b76bc08cb59427a70541df2ef8dd4519e76f316e6bfb2ca520f3446
  type: oauth
  created: 2026-12-31T04:34:35Z
