# A Ray cluster for `polsweep submit`, on KubeRay 1.6 or later. See docs/clusters.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: polsweep}
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  # To start workers only while runs wait, add `enableInTreeAutoscaling: true`, and lower replicas and minReplicas.
  # The driver runs on the head. Keep it on a node that is not pre-empted.
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        containers:
          - name: head
            image: &image YOUR_REGISTRY/polsweep:0.1.0   # any Python 3.14 image, after: pip install ".[cluster]"
            env: &settings [{name: RAY_USAGE_STATS_ENABLED, value: "0"}]
            envFrom: &keys [{secretRef: {name: polsweep-s3}}]   # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION
            resources: {limits: {cpu: "4", memory: 16Gi}}
  workerGroupSpecs:
    - groupName: gpus
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: *image
              env: *settings
              envFrom: *keys
              resources: {limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}}
