version: 1
id: d6805221-669a-4952-9ec5-eaab327d410f
shares:
- s
properties:
  tenant: DE
allowedIps:
- 127.0.0.0/8
tokens:
- sha256: 1be8fbd884aae0d3e603ffd7f3949df57f1c769e0bb88f87963ada0b81c5777b
  type: bearer
  created: 2026-12-26T20:42:45Z
