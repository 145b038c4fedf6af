# MindSpore's collectives have no authentication, so only workers may reach a worker.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stepcell-workers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stepcell, app.kubernetes.io/component: worker}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: stepcell, app.kubernetes.io/component: worker}
