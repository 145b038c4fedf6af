apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepcell-worker
spec:
  template:
    spec:
      securityContext:
        # The group that owns /dev/davinci* on the nodes.
        supplementalGroups: [1000]
      containers:
        - name: worker
          image: stepcell-worker-ascend
          resources:
            requests: {cpu: "4", memory: 16Gi}
            # Newer device plugins call it huawei.com/npu.
            limits: {huawei.com/Ascend910: 1}
