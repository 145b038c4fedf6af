apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: stepcell
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
