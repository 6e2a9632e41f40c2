# Your own Linux machines. Fill in their addresses and your login, then:
#
#   dgsweep launch cluster/ssh.yaml SWEEP
#
# The machines may be shared: this Ray has its own ports and token, and `dgsweep down` stops only
# its processes. Plain `ray up` accepts this file too, but `ray down` stops every Ray that it can.
cluster_name: lab
auth_mode: token

metadata:
  dgsweep:
    max_hours: 48           # then the cluster ends itself; --max-hours overrides this
    # To use a Python environment that every machine has, name it and empty setup_commands.
    environment: ~/.dgsweep/venv

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: []            # such as [10.0.0.2, 10.0.0.3]

auth:
  ssh_user: YOUR_LOGIN
  # By default, ssh's usual keys and your agent. `launch` sends no key to the machines, and needs
  # their host keys in your known_hosts. Plain `ray up` needs this line, and copies the key there.
  # ssh_private_key: ~/.ssh/dgsweep

# `launch` sets DGSWEEP_PYTHON and DGSWEEP_PACKAGES to the versions that you run.
setup_commands:
  - test -x ~/.dgsweep/uv/bin/uv || python3 -m pip install --quiet --target ~/.dgsweep/uv uv
  - >-
    ~/.dgsweep/uv/bin/uv venv --allow-existing --managed-python
    --python "${DGSWEEP_PYTHON:-3.11}" ~/.dgsweep/venv
  - >-
    set -f; ~/.dgsweep/uv/bin/uv pip install --python ~/.dgsweep/venv
    ${DGSWEEP_PACKAGES:-ray[default]==2.61.0}
head_setup_commands: []
worker_setup_commands: []

# Ray takes the cores that your login may use, and the GPUs in its CUDA_VISIBLE_DEVICES. To take
# fewer, change --num-cpus, or put CUDA_VISIBLE_DEVICES=0,1 before `ray start`.
# If someone else has port 6390 or 6391, change them in both commands.
# Ray 2.61's newer autoscaler never starts the workers of a fixed list, hence the older one.
head_start_ray_commands:
  - >-
    PATH=$PATH:~/.dgsweep/venv/bin RAY_enable_autoscaler_v2=0
    ray start --head --port=6390
    --num-cpus="$(env -u OMP_NUM_THREADS nproc)"
    --dashboard-host=127.0.0.1 --dashboard-port=0 --dashboard-agent-listen-port=0
    --ray-client-server-port=6391 --min-worker-port=0 --max-worker-port=0
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - >-
    PATH=$PATH:~/.dgsweep/venv/bin RAY_enable_autoscaler_v2=0
    ray start --address="$RAY_HEAD_IP:6390"
    --num-cpus="$(env -u OMP_NUM_THREADS nproc)"
    --dashboard-agent-listen-port=0 --min-worker-port=0 --max-worker-port=0
