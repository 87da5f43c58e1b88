# Several instances behind one Service, which share their pace through Redis and sign with one CA. Use it instead of
# shared.yaml, on Kubernetes 1.30 or later. Scrapers reach it at http://NAME:PASSWORD@curtsy:4290.
#
#   CURTSY_STATE_DIR=. curtsy ca    # makes ca.pem, which scrapers trust, and ca.key
#   kubectl create secret tls curtsy-ca --cert=ca.pem --key=ca.key
#   kubectl create secret generic curtsy \
#     --from-literal=CURTSY_ACCESS__USERS="scraper:$(openssl rand -hex 16)" \
#     --from-literal=CURTSY_ADMIN__TOKEN="$(openssl rand -hex 16)" \
#     --from-literal=REDIS_PASSWORD="$(openssl rand -hex 16)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: curtsy
data:
  curtsy.toml: |
    listen = "0.0.0.0:4290"
    admin.listen = "0.0.0.0:4291"
    log.format = "json"
    tls.ca_cert = "/etc/curtsy-ca/tls.crt"
    tls.ca_key = "/etc/curtsy-ca/tls.key"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: curtsy
spec:
  replicas: 3
  selector:
    matchLabels: { app.kubernetes.io/name: curtsy }
  template:
    metadata:
      labels: { app.kubernetes.io/name: curtsy }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "4291"
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: curtsy
          image: curtsy:0.1.0
          env:
            - { name: CURTSY_CONFIG, value: /etc/curtsy/curtsy.toml }
            - { name: CURTSY_FLEET__REDIS, value: "redis://:$(REDIS_PASSWORD)@curtsy-redis:6379" }
          envFrom:
            - secretRef: { name: curtsy }
          ports:
            - { name: proxy, containerPort: 4290 }
            - { name: admin, containerPort: 4291 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: { seconds: 3 } # until the Service has stopped sending new connections here
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/curtsy, readOnly: true }
            - { name: ca, mountPath: /etc/curtsy-ca, readOnly: true }
            - { name: state, mountPath: /var/lib/curtsy }
      volumes:
        - name: config
          configMap: { name: curtsy }
        - name: ca
          secret: { secretName: curtsy-ca, defaultMode: 288 } # 0440
        - name: state
          emptyDir: {} # what matters is in Redis
---
apiVersion: v1
kind: Service
metadata:
  name: curtsy
spec:
  selector: { app.kubernetes.io/name: curtsy }
  ports:
    - { name: proxy, port: 4290, targetPort: proxy }
    - { name: admin, port: 4291, targetPort: admin }
---
# If you already run Redis, point CURTSY_FLEET__REDIS at it and drop the rest of this file.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: curtsy-redis
spec:
  serviceName: curtsy-redis
  selector:
    matchLabels: { app.kubernetes.io/name: curtsy-redis }
  template:
    metadata:
      labels: { app.kubernetes.io/name: curtsy-redis }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: redis
          image: docker.io/library/redis:7.4-alpine
          command: [redis-server, --appendonly, "yes", --requirepass, $(REDIS_PASSWORD)]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: curtsy, key: REDIS_PASSWORD }
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: curtsy-redis
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: curtsy-redis }
  ports:
    - { name: redis, port: 6379 }
