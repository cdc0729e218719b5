# Shares the sample tables that `sharing-server demo` makes. docs/configuration.md has every key.
version: 1

listen: 127.0.0.1  # Without this line: all interfaces.
port: 8080
# publicUrl: https://share.example.com


authorization:
  bearerToken: ${file:.sharing-server/token}  # Or ${env:NAME}, or the token itself.

shares:
- name: demo
  schemas:
  - name: shop
    tables:
    - name: sales
      location: .sharing-server/demo/sales  # Or s3://bucket/path
    - name: customers
      location: .sharing-server/demo/customers
      historyShared: true  # Time travel, streaming and the change feed.
