#!/usr/bin/env bash
# Run an edgepest command in the image of runtime/Containerfile, with the current directory as /box:
#   run-container.sh monitor --config jetson-orin.toml
# EDGEPEST_IMAGE names the image. EDGEPEST_HOST_ROOT is the prefix of the host's /etc, /dev and /tmp.
set -euo pipefail
shopt -s nullglob

image="${EDGEPEST_IMAGE:-edgepest}" host_root="${EDGEPEST_HOST_ROOT:-}"
# The stop timeout is the service's: the monitor stores its readings and interrupts gst-launch within it.
options=(--rm --init --runtime nvidia --network host --stop-timeout 30 --volume "$PWD:/box")

# Docker would create a directory in place of a missing source, such as nvargus-daemon's socket.
mount_if_present() {
    if [ -e "$host_root$1" ]; then options+=(--volume "$host_root$1:$1:ro"); fi
}

mount_if_present /etc/localtime         # active_hours are in local time
mount_if_present /etc/nv_tegra_release  # the JetPack version
mount_if_present /tmp/argus_socket      # CSI cameras
mount_if_present /dev/v4l               # USB cameras' by-id and by-path names
for video_device in "$host_root"/dev/video*; do options+=(--device "$video_device"); done
if [ -e secrets.env ]; then options+=(--env-file secrets.env); fi

exec docker run "${options[@]}" "$image" "$@"
