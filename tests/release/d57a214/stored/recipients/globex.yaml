version: 1
id: 99f6880d-b542-43f6-8b60-fce773def33d
shares:
- s
properties:
  tenant: DE
tokens:
- sha256: bbbbf6438acbc3096b01db1d5fc2ae54c7a4053fc1cbefee2662bffeddcb431d
  type: oauth
  created: 2026-12-31T23:20:20Z
