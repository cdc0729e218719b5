version: 1
id: c4b0a256-0505-4f9b-9ce2-47392b4aa456
shares:
- s
properties: {}
tokens:
- sha256: 8065cab7c0c8e538aad82e04f0e2a1da78896bbb6b9c0980060f780a58859288
  type: bearer
  created: 2026-12-31T23:20:31Z
