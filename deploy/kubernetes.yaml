# kubectl create secret generic sharing-server --from-literal=SIGNING_KEY="$(openssl rand -hex 32)" \
#   --from-literal=DATABASE_URL=postgresql://...
# kubectl create configmap sharing-recipients --from-file=recipients/
apiVersion: v1
kind: ConfigMap
metadata: {name: sharing-server}
data:
  config.yaml: |
    version: 1
    publicUrl: https://share.example.com
    signingKeys: ${env:SIGNING_KEY}
    database: ${env:DATABASE_URL}  # It keeps what has been ended, as stateDir goes with its pod.
    recipientsDir: /etc/sharing-recipients
    auditLog: "-"
    metricsPort: 9090
    shutdownDelaySeconds: 5
    shares:
    - name: sales
      schemas:
      - name: eu
        tables:
        - {name: orders, location: "s3://lake/orders", historyShared: true}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sharing-server}
spec:
  replicas: 2
  selector:
    matchLabels: {app: sharing-server}
  template:
    metadata:
      labels: {app: sharing-server}
    spec:
      terminationGracePeriodSeconds: 40
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
      - name: server
        image: sharing-server  # Built from the Dockerfile, and pushed to your registry.
        envFrom: [{secretRef: {name: sharing-server}}]
        ports:
        - {name: http, containerPort: 8080}
        - {name: metrics, containerPort: 9090}
        livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
        readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2}
        resources:
          requests: {cpu: 500m, memory: 2Gi}
        securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
        volumeMounts:  # No subPath: it would hide edits.
        - {name: config, mountPath: /etc/sharing-server}
        - {name: recipients, mountPath: /etc/sharing-recipients}
        - {name: state, mountPath: /var/lib/sharing-server}
      volumes:
      - {name: config, configMap: {name: sharing-server}}
      - {name: recipients, configMap: {name: sharing-recipients}}
      - {name: state, emptyDir: {}}
---
# An Ingress or a Gateway in front of this must let through bodies of 4 MiB and headers of 32 KiB,
# and wait 320 seconds for a reply. Most allow less by default. See deploy/nginx.conf.
apiVersion: v1
kind: Service
metadata: {name: sharing-server}
spec:
  selector: {app: sharing-server}
  ports: [{port: 80, targetPort: http}]
