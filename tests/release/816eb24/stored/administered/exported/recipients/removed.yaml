version: 1
id: dbc524b2-d174-4204-b5b5-057762774f0b
shares:
- s
- other
properties:
  tenant: DE
tokens:
- sha256: 72eb56be44d22dd7839f128785232ff111e1a2e0f169d91c800316e6cef70d98
  type: bearer
  created: '2026-12-31T04:34:41Z'
