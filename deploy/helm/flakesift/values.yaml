image:
  # Where you pushed the image of deploy/Dockerfile.
  repository: flakesift
  # Empty for the chart's appVersion.
  tag: ""
  pullSecrets: []

tokens:
  # A Secret with the keys submit, worker and read. Without one, the chart makes random tokens and keeps them on upgrades.
  existingSecret: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager makes. The certificate must name the Service.
  secretName: ""
  # Another for the workers, from the same authority. With it, every caller needs a certificate.
  workerSecretName: ""

coordinator:
  keepJobs: 90d
  cacheSize: 10GiB
  extraArgs: []
  # A Secret with the key FLAKESIFT_WEBHOOK, and perhaps FLAKESIFT_WEBHOOK_SECRET. The coordinator may then connect
  # wherever the workers may.
  webhookSecretName: ""
  storage:
    size: 20Gi
    className: ""
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: { cpu: 500m, memory: 1Gi }
    limits: { cpu: "2", memory: 4Gi }
  nodeSelector: {}
  tolerations: []

worker:
  # An image with your suite's toolchain. Empty for the image above.
  image: ""
  # What jobs can --require.
  labels: {}
  # A worker has a slot for each core of its limit, unless this says otherwise.
  slots: null
  cacheSize: 15GiB
  # For the cache and the temporary folder.
  cacheVolumeSize: 20Gi
  tmpVolumeSize: 10Gi
  drainSeconds: 300
  extraArgs: []
  # Tests see these.
  env: []
  resources:
    requests: { cpu: "2", memory: 4Gi }
    limits: { cpu: "2", memory: 4Gi }
  # The runtime's default refuses the calls that the full sandbox needs, so runs work in copies, without forks. It needs
  # `unshare` for user, mount, PID and network namespaces, and `mount` inside those. A Localhost profile can add just
  # these two to the default, and still meets the restricted standard, which Unconfined does not. The node must allow
  # user namespaces too, its AppArmor must allow the mounts, and the runtime must let a new /proc be mounted.
  seccompProfile: { type: RuntimeDefault }
  nodeSelector: {}
  tolerations: []
  # Without autoscaling.
  replicas: 2
  autoscaling:
    enabled: true
    minReplicas: 1
    maxReplicas: 20
    targetCPUUtilization: 60
    # Also scale on flakesift_queue_depth, at this many waiting runs for a worker. It needs an adapter that serves the
    # metric as an external one.
    queueDepthPerWorker: null

networkPolicy:
  enabled: true
  # Who may reach the coordinator, beside the workers.
  clients:
    - podSelector: {}
  # Where workers may connect, beside the coordinator and DNS: public addresses, for the packages that a setup installs.
  workerEgress:
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
