# A small head, and spot GPU workers that come and go with the work.
#
#   dgsweep launch cluster/aws.yaml SWEEP
#
# `launch` adds a private bucket, a security group that admits SSH only from you, narrow roles and
# a time limit. Plain `ray up` accepts this file too, but adds none of those and opens SSH to all.
cluster_name: dgsweep
max_workers: 4
idle_timeout_minutes: 5
auth_mode: token

metadata:
  dgsweep:
    max_hours: 12           # then the cluster ends itself; --max-hours overrides this
    wait_minutes: 30        # how long to wait for a machine before giving up
    # ssh_from: [203.0.113.0/24]    # default: this computer's public address
    # bucket: my-results            # default: dgsweep-ACCOUNT-REGION

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false    # a stopped instance's disk still bills

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}     # it plans and schedules; the workers train
    node_config:
      <<: &every_node
        # The newest Ubuntu 24.04 with NVIDIA's driver, in any region. For plain `ray up`, put the
        # image's id here: Ray's default role cannot read this parameter to start workers.
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
      InstanceType: m6i.xlarge
      InstanceInitiatedShutdownBehavior: terminate

  # One 24 GB GPU each. When one type has no capacity, `launch` tries the others.
  # Ray looks up their resources. Remove InstanceMarketOptions for on-demand instances.
  l4:
    resources: {}
    max_workers: 4
    node_config:
      <<: *every_node
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
  a10g:
    resources: {}
    max_workers: 4
    node_config:
      <<: *every_node
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
  l4-more-cores:
    resources: {}
    max_workers: 4
    node_config:
      <<: *every_node
      InstanceType: g6.4xlarge
      InstanceMarketOptions: {MarketType: spot}

# `launch` sets DGSWEEP_PYTHON and DGSWEEP_PACKAGES to the versions that you run.
setup_commands:
  - test -x ~/.dgsweep/uv/bin/uv || python3 -m pip install --quiet --target ~/.dgsweep/uv uv
  - >-
    ~/.dgsweep/uv/bin/uv venv --allow-existing --managed-python
    --python "${DGSWEEP_PYTHON:-3.11}" ~/.dgsweep/venv
  - >-
    set -f; ~/.dgsweep/uv/bin/uv pip install --python ~/.dgsweep/venv
    ${DGSWEEP_PACKAGES:-ray[default]==2.61.0 boto3}
  - grep -qs dgsweep/venv ~/.bashrc || echo 'PATH=~/.dgsweep/venv/bin:$PATH' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address="$RAY_HEAD_IP:6379"
