# A Dask cluster for the Dask operator. Push the image of deploy/Dockerfile to your registry
# and name it here and in job.yaml. The workers read the store's credentials from a secret:
#
#   kubectl create secret generic simnet-store --from-env-file=store.env
#   kubectl apply -f deploy/kubernetes/
#
# The service stays inside the cluster; see network-policy.yaml for who may reach it.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: simnet
spec:
  scheduler:
    spec:
      securityContext:
        runAsNonRoot: true
      containers:
        - name: scheduler
          image: simnet-dist:0.1.0
          args: [dask, scheduler, --port, "8786", --no-dashboard]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: simnet
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 8
    spec:
      securityContext:
        runAsNonRoot: true
      containers:
        - name: worker
          image: simnet-dist:0.1.0
          args:
            - dask
            - worker
            - $(DASK_SCHEDULER_ADDRESS)
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=1
            - --memory-limit=2GiB
            - --no-dashboard
          env:  # With nothing to spill, a paused worker would never resume.
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE, value: "False"}
          envFrom:
            - secretRef: {name: simnet-store}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
