#!/bin/busybox sh
# The guest's first process. For each name that comes in on the console, it runs that script of the shared folder.
set -e
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /etc /tmp /share
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
mount -t tmpfs tmpfs /dev/shm
mount -t tracefs tracefs /sys/kernel/tracing
chmod 1777 /tmp
depmod
for driver in virtio_mmio virtio_pci virtio_console 9pnet_virtio 9p; do modprobe $driver || true; done
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 share /share
stty -echo
cd /tmp
echo "finished 0"
while read -r job; do
    status=0
    sh -ec ". /functions.sh; . /share/$job.sh" </dev/null >/tmp/output 2>&1 || status=$?
    mv /tmp/output "/share/$job.out"
    echo "finished $status"
done
