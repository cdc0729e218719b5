version: 1
shares:
- name: other
  schemas: []
- name: s
  comment: Stored
  exempt:
  - d.people
  - d.recent
  - d.hashed
  schemas:
  - name: d
    tableDefaults:
      historyShared: true
    tables:
    - hideColumns:
      - email-planted-secret
      - home.street
      rowFilter: country = ${recipient.tenant} AND name NOT LIKE 'x%'
      name: filtered
      location: s3://lake/release/people
    - maskColumns:
        item: hash
      name: hashed
      location: s3://lake/release/orders
    - name: people
      location: s3://lake/release/people
    - startVersion: 3
      name: recent
      location: s3://lake/release/people
