# One run on the cluster of cluster.yaml. A pod that is started again resumes the run folder.
apiVersion: batch/v1
kind: Job
metadata:
  name: simnet-run
spec:
  backoffLimit: 6 # the delays add up to more than a dead pod's hold on the folder
  template:
    metadata:
      labels:
        app.kubernetes.io/name: simnet
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
      containers:
        - name: simnet
          image: simnet-dist:0.1.0
          args:
            - simnet
            - run
            - s3://my-bucket/table.parquet
            - --target=label
            - --out=s3://my-bucket/run
            - --scheduler=tcp://simnet-scheduler:8786
            - --memory=2GiB
          envFrom:
            - secretRef: {name: simnet-store}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
