version: 1
host: 127.0.0.1
listen: 127.0.0.1
port: 29830
stateDir: state
database: sqlite:///admin.sqlite
rewriteLocation: copies
maskKey: the-mask-key-of-a-recorded-release
selfRotation: true
preSignedUrlTimeoutSeconds: 3155760000
admin:
  port: 0
  tokens: [{name: ops, token: "the-admin's-token,-long-enough", role: admin}]
  allowedLocations: ["s3://lake/release"]
storage:
- {prefix: "s3://lake", proxy: true}
