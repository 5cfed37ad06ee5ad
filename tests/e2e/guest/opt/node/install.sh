# Runs once, in a chroot, while the disk is built.
protoc --proto_path=/opt/node --python_out=/opt/node device_plugin.proto
systemctl --quiet enable network containerd kubelet kube-proxy device-plugin
systemctl --quiet mask getty.target timers.target e2scrub_reap.service
mkdir -p /mnt/node /mnt/shared /var/lib/cni /var/lib/containerd $(seq -f /var/lib/volumes/%g 20)
: >/etc/machine-id
rm -f /etc/hostname /etc/resolv.conf
: >/etc/resolv.conf
echo '127.0.0.1 localhost' >/etc/hosts
# A power cut can leave CNI an empty cache file, with which it could never remove that pod. So its state is in memory.
cat >/etc/fstab <<END
tmpfs /var/lib/cni tmpfs defaults 0 0
/dev/vdb /var/lib/containerd ext4 noatime 0 0
node /mnt/node 9p trans=virtio,version=9p2000.L,x-systemd.after=systemd-modules-load.service 0 0
shared /mnt/shared 9p trans=virtio,version=9p2000.L,x-systemd.after=systemd-modules-load.service 0 0
END
printf '%s\n' overlay br_netfilter virtio_net 9pnet_virtio 9p >/etc/modules-load.d/node.conf
echo net.ipv4.ip_forward=1 >/etc/sysctl.d/node.conf
# On a busy host, udev can take longer to find a disk than the 90 s after which the boot would fail.
printf '%s\n' DefaultTimeoutStartSec=20min DefaultDeviceTimeoutSec=20min >>/etc/systemd/system.conf
