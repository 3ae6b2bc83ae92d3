# Whoever reaches a Dask port can run code. Admit only the cluster itself, the job and the
# operator. This takes effect only with a network plugin that enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: simnet-dask
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: simnet
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              dask.org/cluster-name: simnet
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: simnet
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
