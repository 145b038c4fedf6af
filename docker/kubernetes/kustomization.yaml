apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stepcell
resources:
  - namespace.yaml
  - network-policy.yaml
  - service
  - workers/cpu
  # - workers/gpu
  # - workers/ascend
# Put your registry before each newName.
images:
  - {name: stepcell-service, newName: stepcell-service, newTag: 0.1.0}
  - {name: stepcell-worker-cpu, newName: stepcell-worker-cpu, newTag: 0.1.0}
  - {name: stepcell-worker-cuda, newName: stepcell-worker-cuda, newTag: 0.1.0}
  - {name: stepcell-worker-ascend, newName: stepcell-worker-ascend, newTag: 0.1.0}
