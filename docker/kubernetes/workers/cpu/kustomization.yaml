apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
nameSuffix: -cpu
labels:
  - pairs: {app.kubernetes.io/instance: worker-cpu}
    includeSelectors: true
patches:
  - path: devices.yaml
