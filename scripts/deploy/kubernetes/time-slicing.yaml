# For NVIDIA's GPU Operator: offer each GPU to four pods. They share its memory with no bounds of
# their own, which is what the budget in job.yaml adds.
apiVersion: v1
kind: ConfigMap
metadata:
  name: time-slicing
  namespace: gpu-operator
data:
  any: |
    version: v1
    flags:
      migStrategy: none
    sharing:
      timeSlicing:
        failRequestsGreaterThanOne: true
        resources:
          - name: nvidia.com/gpu
            replicas: 4
