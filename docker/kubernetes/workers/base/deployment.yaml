apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepcell-worker
spec:
  replicas: 1
  # A new pod may need the devices that the old one holds.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # On SIGTERM a worker checkpoints its jobs and hands them back within STEPCELL_DRAIN_SECONDS.
      terminationGracePeriodSeconds: 150
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          env:
            - {name: STEPCELL_SERVER, value: "http://stepcell:8000"}
            - {name: STEPCELL_DRAIN_SECONDS, value: "120"}
            - name: STEPCELL_TOKEN
              valueFrom:
                secretKeyRef: {name: stepcell-worker, key: STEPCELL_TOKEN}
            - name: STEPCELL_ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          livenessProbe:
            exec: {command: [worker-health]}
            initialDelaySeconds: 120
            periodSeconds: 30
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory}
