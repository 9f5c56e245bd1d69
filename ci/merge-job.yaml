# Joins the shards of ci/shards-job.yaml, once that has ended.
apiVersion: batch/v1
kind: Job
metadata:
  name: servemark-merge
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      securityContext: { runAsNonRoot: true, fsGroup: 1000 }
      containers:
        - name: report
          image: servemark:0.2.0
          command: [report, merge]
          args: [$(LABEL), --start-at=$(START_AT), --store=/runs]
          envFrom:
            - configMapRef: { name: servemark-run }
          volumeMounts:
            - { name: runs, mountPath: /runs }
      volumes:
        - name: runs
          persistentVolumeClaim: { claimName: servemark-runs }
