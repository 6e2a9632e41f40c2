# Runs a sweep on Kubernetes, with KubeRay 1.6 or later. Set the image and the bucket, then:
#
#   kubectl create configmap dgsweep-sweep --from-file=sweep.yaml
#   kubectl create secret generic dgsweep-keys --from-env-file=keys.env
#   kubectl apply -f cluster/kuberay.yaml
#
# The image needs dgsweep and ray[default]. keys.env holds WANDB_API_KEY, HF_TOKEN and, unless the
# pods have a role, AWS's keys.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dgsweep
spec:
  entrypoint: dgsweep run /sweep/sweep.yaml --out s3://YOUR_BUCKET/sweep --address "$RAY_ADDRESS"
  shutdownAfterJobFinishes: true
  activeDeadlineSeconds: 43200
  backoffLimit: 2           # a retry has a new cluster, and trains only what the store lacks
  rayClusterSpec:
    rayVersion: "2.61.0"    # as in the image
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          containers:
            - name: head
              image: &image YOUR_IMAGE
              envFrom: &keys
                - secretRef: {name: dgsweep-keys, optional: true}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: sweep, mountPath: /sweep}
          volumes:
            - name: sweep
              configMap: {name: dgsweep-sweep}
    workerGroupSpecs:
      - groupName: gpu
        # One worker from the start shows the driver what a worker has.
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *keys
                resources:
                  limits: {cpu: "8", memory: 30Gi, nvidia.com/gpu: 1}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
