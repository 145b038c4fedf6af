apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepcell-worker
spec:
  template:
    spec:
      containers:
        - name: worker
          image: stepcell-worker-cpu
          resources:
            # The limit decides a slot's threads, and so its bits: keep it the same for all workers.
            limits: {cpu: "4", memory: 8Gi}
