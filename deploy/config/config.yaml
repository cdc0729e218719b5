version: 1
publicUrl: http://localhost:8080/data
signingKeys: ${env:SIGNING_KEY}
trustedProxies: 172.30.0.10
auditLog: "-"
shares:
- name: lake
  schemas:
  - name: default
    discover: /lake
