#!/usr/bin/env bash
# PID 1 of the test node's namespaces. It gives the node its own view, so that nothing which kubelet
# and containerd do reaches the host, and then only reaps. Its argument is the node's folder.
set -euo pipefail
folder=$1

hostname node
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ names _; do
	place=/sys/fs/cgroup/${names#name=}
	if [[ $names == name=* ]]; then
		mkdir "$place" && mount -t cgroup -o "none,$names" cgroup "$place"
	elif [[ $names ]]; then
		mkdir "$place" && mount -t cgroup -o "$names" cgroup "$place"
	fi
done </proc/self/cgroup

mount -t tmpfs tmpfs /run
for name in lib log; do
	mkdir -p "$folder/$name"
	mount --bind "$folder/$name" "/var/$name"
done
: >"$folder/resolv.conf"
mount --bind "$folder/resolv.conf" /etc/resolv.conf

# kubelet sets these for the whole machine, unless they look as it wants them.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	stand_in=$(mktemp -p /run)
	echo "${setting#*=}" >"$stand_in"
	mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
mount --make-rshared /

echo ready
while true; do
	sleep infinity &
	wait
done
