# Each replica is a gateway of its own, with its own sandboxes and checkpoints: redoubt-N.redoubt.redoubt.svc:8080.
apiVersion: v1
kind: Service
metadata: {name: redoubt, namespace: redoubt}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: redoubt}
  ports: [{name: http, port: 8080}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redoubt, namespace: redoubt}
spec:
  replicas: 1
  serviceName: redoubt
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: redoubt}
  template:
    metadata:
      labels: {app.kubernetes.io/name: redoubt}
    spec:
      serviceAccountName: redoubt
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: localhost/redoubt:latest
          imagePullPolicy: IfNotPresent
          args: [serve, --listen, "0.0.0.0:8080", --workspace, "", --token-file, /run/secrets/redoubt/token, --warm, "2"]
          env:
            - {name: REDOUBT_GUEST_IMAGE, value: "localhost/redoubt:latest"}
          ports: [{name: http, containerPort: 8080}]
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: config, mountPath: /etc/redoubt, readOnly: true}
            - {name: token, mountPath: /run/secrets/redoubt, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: redoubt}}
        - {name: token, secret: {secretName: redoubt-token, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
  # The log and every checkpoint. It must be a block device or a local disk: SQLite is not safe on NFS.
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 60Gi}
