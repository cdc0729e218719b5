version: 1
id: 64f75ad4-becf-4355-b6f5-0f86273a504e
shares:
- s
- other
properties:
  tenant: DE
tokens:
- sha256: 5ebf05b94e4e9ae6575048349ebf74d6ed5aced0ac305dffc0a86468d2ed340f
  type: bearer
  created: '2026-12-31T04:34:41Z'
