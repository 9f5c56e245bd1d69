# One run of `loadgen serve-bench`, sent by four pods. docs/scaling.md has the steps.
apiVersion: batch/v1
kind: Job
metadata:
  name: servemark-shards
spec:
  completionMode: Indexed
  completions: &shards 4
  parallelism: *shards
  # A pod that dies before the start can still be on time. Exit 2 would only happen again.
  backoffLimitPerIndex: 1
  podFailurePolicy:
    rules:
      - action: FailIndex
        onExitCodes: { operator: In, values: [2] }
  template:
    metadata:
      labels: { app: servemark-shards }
    spec:
      restartPolicy: Never
      securityContext: { runAsNonRoot: true, fsGroup: 1000 }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: servemark-shards }
      containers:
        - name: loadgen
          image: servemark:0.2.0
          command: [loadgen, serve-bench]
          args:
            - --shard=auto
            - --start-at=$(START_AT)
            - --label=$(LABEL)
            - --base-url=$(BASE_URL)
            - --request-rate=2000
            - --num-prompts=100000
            - --ignore-eos
          env:
            # Kubernetes gives each pod its index, but not the count. Keep this equal to `completions`.
            - { name: SERVEMARK_SHARDS, value: "4" }
            - { name: SERVEMARK_STORE, value: /runs }
          envFrom:
            - configMapRef: { name: servemark-run }
          # No limit on CPU: a throttled client stalls, and that would look like the server.
          resources:
            requests: { cpu: "2", memory: 1Gi }
          volumeMounts:
            - { name: runs, mountPath: /runs }
      volumes:
        - name: runs
          persistentVolumeClaim: { claimName: servemark-runs }
