# What 1,000 log followers and 200 idle SSH sessions cost the server.
duration: 90
clusters: 4
log_every: 45
generators:
  - {type: long_conn, kind: logs_follow, connections: 1000}
  - {type: long_conn, kind: ssh_idle, connections: 200}
