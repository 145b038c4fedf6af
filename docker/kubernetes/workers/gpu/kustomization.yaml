apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
nameSuffix: -gpu
labels:
  - pairs: {app.kubernetes.io/instance: worker-gpu}
    includeSelectors: true
patches:
  - path: devices.yaml
