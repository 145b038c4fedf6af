apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
nameSuffix: -ascend
labels:
  - pairs: {app.kubernetes.io/instance: worker-ascend}
    includeSelectors: true
patches:
  - path: devices.yaml
