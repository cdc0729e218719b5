version: 1
id: 7e599942-643a-444c-b16d-d4cbe9376765
shares:
- s
- other
properties:
  tenant: DE
tokens:
- sha256: d5e508a1d4c6f580187b67437d77c672642c470aaf457d2e1fe5718b70940668
  type: bearer
  created: '2026-12-31T23:20:30Z'
