version: 1
id: 2058d826-79c8-4015-8974-94be5ffaba98
shares:
- s
properties:
  tenant: DE
tokens:
- sha256: 778d802e26e61df56c42847d4ec4c888a3db22994cce3d690dc8bb1baff63d27
  type: oauth
  created: 2026-12-26T20:42:46Z
