# skyfare bench mixed examples/bench/mixed.yaml
workers: 2
duration: 60
clusters: 2
log_every: 5
generators:
  - {type: shell, concurrency: 2, workload: [cluster, jobs]}
  - {type: qps, rate: 10, request: status}
  - {type: long_conn, kind: logs_follow, connections: 20}
  - {type: long_conn, kind: ssh_idle, connections: 10}
