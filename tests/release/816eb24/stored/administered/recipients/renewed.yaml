version: 1
id: d0adc5d1-6a95-4961-9fcd-963103557c5d
shares:
- s
properties: {}
tokens:
- sha256: 964e01b16b3f39bb920135aed8a5c16df1a5f3d0a5984d521eb11c1d8c1a2a8b
  type: bearer
  created: 2026-12-31T04:34:42Z
