apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, volume.yaml]
labels:
  - pairs: {app.kubernetes.io/name: stepcell, app.kubernetes.io/component: service}
    includeSelectors: true
