# One scraper with a curtsy of its own, as a native sidecar (Kubernetes 1.29 or later).
# Without Redis, N such pods send a site N times the rate. Put CURTSY_FLEET__REDIS in the Secret, or use shared.yaml.
#
#   kubectl create secret generic curtsy-sidecar --from-literal=CURTSY_ADMIN__TOKEN="$(openssl rand -hex 16)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: curtsy-sidecar
data:
  curtsy.toml: |
    access.private_targets = false  # a scraped link cannot lead into the cluster
    log.format = "json"
  # What the Job starts from, so that it is not refused anew on every run. Put the output of this here:
  #   kubectl exec POD -c curtsy -- curtsy export
  learned.json: |
    {"format": "curtsy-export", "version": 1, "origins": []}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: scrape
spec:
  parallelism: 1
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch # or every mount would open the CA's key to the group
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: curtsy
          image: curtsy:0.1.0
          restartPolicy: Always # starts before the scraper, and stops once that has finished
          env:
            - { name: CURTSY_CONFIG, value: /etc/curtsy/curtsy.toml }
          envFrom:
            - secretRef: { name: curtsy-sidecar } # CURTSY_EXITS can go there too
          # The kubelet cannot reach the pod's loopback, so the probes run inside.
          startupProbe:
            exec: { command: [curtsy, health] }
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 30
          livenessProbe:
            exec: { command: [curtsy, health] }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext: &confined
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/curtsy, readOnly: true }
            - { name: state, mountPath: /var/lib/curtsy }
        # Finds the sidecar through the state volume, and gives it the knees before the scraper starts.
        - name: import
          image: curtsy:0.1.0
          args: [import, /etc/curtsy/learned.json]
          env:
            - { name: CURTSY_CONFIG, value: /etc/curtsy/curtsy.toml }
          envFrom:
            - secretRef: { name: curtsy-sidecar }
          securityContext: *confined
          volumeMounts:
            - { name: config, mountPath: /etc/curtsy, readOnly: true }
            - { name: state, mountPath: /var/lib/curtsy }
        # Hands the scraper the certificates to trust. The key stays in the state volume, which it does not mount.
        - name: trust
          image: curtsy:0.1.0
          args: [ca, --bundle, --out, /trust/bundle.pem]
          env: # the sidecar's settings, which may name another CA or state folder
            - { name: CURTSY_CONFIG, value: /etc/curtsy/curtsy.toml }
          envFrom:
            - secretRef: { name: curtsy-sidecar }
          securityContext: *confined
          volumeMounts:
            - { name: config, mountPath: /etc/curtsy, readOnly: true }
            - { name: state, mountPath: /var/lib/curtsy }
            - { name: trust, mountPath: /trust }
      containers:
        - name: scraper
          image: docker.io/curlimages/curl:8.15.0 # yours goes here
          command: [curl, --fail, --silent, --show-error, "https://example.com/"]
          env:
            - { name: http_proxy, value: "http://127.0.0.1:4290" }
            - { name: https_proxy, value: "http://127.0.0.1:4290" }
            - { name: HTTP_PROXY, value: "http://127.0.0.1:4290" }
            - { name: HTTPS_PROXY, value: "http://127.0.0.1:4290" }
            - { name: no_proxy, value: ".svc,.cluster.local" }
            - { name: NO_PROXY, value: ".svc,.cluster.local" }
            - { name: SSL_CERT_FILE, value: /trust/bundle.pem }
            - { name: CURL_CA_BUNDLE, value: /trust/bundle.pem }
            - { name: REQUESTS_CA_BUNDLE, value: /trust/bundle.pem }
            - { name: NODE_EXTRA_CA_CERTS, value: /trust/bundle.pem }
          securityContext: *confined
          volumeMounts:
            - { name: trust, mountPath: /trust, readOnly: true }
      volumes:
        - name: config
          configMap: { name: curtsy-sidecar }
        - name: state
          emptyDir: {} # with a persistentVolumeClaim, the next run starts from the knees that this one found
        - name: trust
          emptyDir: {}
