apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml]
labels:
  - pairs: {app.kubernetes.io/name: stepcell, app.kubernetes.io/component: worker}
    includeSelectors: true
