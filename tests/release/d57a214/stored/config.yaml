version: 1
host: 127.0.0.1
listen: 127.0.0.1
port: 25534
stateDir: state
rewriteLocation: copies
authorization: {bearerToken: test-token, shares: [s]}
# A century, so that what was issued can be tried for as long.
preSignedUrlTimeoutSeconds: 3155760000
queryTablePageTokenTtlMs: 3155760000000
refreshTokenTtlMs: 3155760000000
storage:
- {prefix: "s3://lake", proxy: true}
shares:
- name: s
  schemas:
  - name: d
    tableDefaults: {historyShared: true}
    tables:
    - {name: orders, location: "s3://lake/release/orders"}
    - {name: people, location: "s3://lake/release/people"}
    - name: sliced
      location: s3://lake/release/people
      partitionFilter: {country: "${recipient.tenant}"}
    - name: redacted
      location: s3://lake/release/people
      hideColumns: ['email-planted-secret', 'home.street']
      rowFilter: "country = ${recipient.tenant} AND name NOT LIKE 'x%'"
  - name: found
    discover: s3://lake/release/more
    tableDefaults: {historyShared: true}
