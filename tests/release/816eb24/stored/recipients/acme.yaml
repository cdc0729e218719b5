version: 1
id: 84bbab4c-3561-4e66-968e-ac9620e34957
shares:
- s
properties:
  tenant: DE
allowedIps:
- 127.0.0.0/8
tokens:
- sha256: 36bd0b783731d9235371a0447f441edbf9f25e7831fc50251b72b2e6286b1b96
  type: bearer
  created: 2026-12-31T04:34:33Z
