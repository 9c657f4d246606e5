# How long an SSH session takes to open, and a keystroke to come back, while others sit idle.
workers: 2
duration: 30
clusters: 2
generators:
  - {type: ssh_bench, concurrency: 4, echoes: 20}
  - {type: long_conn, kind: ssh_idle, connections: 20}
