"""A stand-in for nvidia-smi on a host whose GPUs several people use. No test here has run a real one."""

# `gpus` has a line for each: its index, UUID, name and memory. `users` has the UUID of each that a process uses.
NVIDIA_SMI = """#!/bin/sh
[ ! -e {folder}/fault ] || {{ cat {folder}/fault; exit 9; }}
case $1 in
  --query-gpu=index,uuid,name,memory.total,memory.used) sed 's/$/, 4/' {folder}/gpus ;;
  --query-gpu=utilization.gpu,memory.used,memory.total) sed 's/^/1/; s/,.*,/, 4,/' {folder}/gpus ;;
  --query-compute-apps=gpu_uuid,pid) sed 's/$/, 4242/' {folder}/users ;;
  --query-gpu=name,driver_version)
    grep -E "^($(echo "${{3:-.*}}" | tr -d a-z=- | tr , '|'))," {folder}/gpus | cut -d, -f3 ;;
  *) echo "Field $1 is not a valid field to query."; exit 2 ;;
esac
"""
CARDS = {"A100": "NVIDIA A100-SXM4-40GB, 40960", "T4": "Tesla T4, 15360", "odd": "NVIDIA GeForce GTX 1080, 8192"}


def nvidia_smi(folder):
    """GPU number N reports that it is 1N% busy."""
    return NVIDIA_SMI.format(folder=folder)


def gpu_list(host, cards):
    return "".join(f"{index}, GPU-{host}-{index}, {CARDS[card]}\n" for index, card in enumerate(cards))
