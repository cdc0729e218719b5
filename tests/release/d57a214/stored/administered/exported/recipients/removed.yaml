version: 1
id: dceab139-10ef-48bd-bc9a-2373f6b81d18
shares:
- s
- other
properties:
  tenant: DE
tokens:
- sha256: 9df44b219979f1c66326c1fea2441dd7980f298ed702ec98881c781e380bba3a
  type: bearer
  created: '2026-12-31T23:20:30Z'
