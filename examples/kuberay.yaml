# Untried. Trains on eight GPUs with KubeRay: kubectl apply -f examples/kuberay.yaml
# The image must have rlcap installed, and the volume must hold the prepared data.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rlcap
spec:
  entrypoint: >-
    rlcap train data=/shared/data out=/shared/run workers=8 trainer.batch_size=256 ray.address=auto
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {disable-usage-stats: "true"}
      template:
        spec:
          containers:
            - name: head
              image: YOUR_IMAGE
              resources:
                limits: {cpu: 4, memory: 16Gi}
              volumeMounts: [{name: shared, mountPath: /shared}]
          volumes: [{name: shared, persistentVolumeClaim: {claimName: YOUR_VOLUME}}]
    workerGroupSpecs:
      - groupName: gpus
        replicas: 8
        minReplicas: 8
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: YOUR_IMAGE
                resources:
                  limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
                volumeMounts: [{name: shared, mountPath: /shared}]
            volumes: [{name: shared, persistentVolumeClaim: {claimName: YOUR_VOLUME}}]
