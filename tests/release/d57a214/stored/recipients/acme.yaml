version: 1
id: f249012a-5abe-411a-af26-6270c4c1ff58
shares:
- s
properties:
  tenant: DE
allowedIps:
- 127.0.0.0/8
tokens:
- sha256: 20be0dc1f3a85aa45a9e9bc4dfd0fbe1c1f928d185b5b1f98dbd0fb38665fb4b
  type: bearer
  created: 2026-12-31T23:20:19Z
