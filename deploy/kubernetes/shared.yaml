# One curtsy for all the scrapers in a cluster, at http://NAME:PASSWORD@curtsy:4290.
# They get the CA's certificate from http://curtsy:4291/ca.pem.
#
#   kubectl create secret generic curtsy \
#     --from-literal=CURTSY_ACCESS__USERS="scraper:$(openssl rand -hex 16)" \
#     --from-literal=CURTSY_ADMIN__TOKEN="$(openssl rand -hex 16)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: curtsy
data:
  curtsy.toml: |
    listen = "0.0.0.0:4290"
    admin.listen = "0.0.0.0:4291"
    log.format = "json"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: curtsy
spec:
  accessModes: [ReadWriteOnce] # of a block storage class: SQLite's write-ahead log does not work on NFS
  resources:
    requests: { storage: 1Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: curtsy
spec:
  # Without Redis (see fleet.yaml), N replicas send a site N times the rate. Recreate keeps it at one during updates.
  replicas: 1
  strategy: { type: Recreate }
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
        fsGroupChangePolicy: OnRootMismatch # or every mount would open the CA's key to the group
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: curtsy
          image: curtsy:0.1.0
          env:
            - { name: CURTSY_CONFIG, value: /etc/curtsy/curtsy.toml }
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
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/curtsy, readOnly: true }
            - { name: state, mountPath: /var/lib/curtsy }
      volumes:
        - name: config
          configMap: { name: curtsy }
        - name: state
          persistentVolumeClaim: { claimName: curtsy }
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
