#!/bin/sh
# What every image needs from its system: an init that reaps trainers' orphans, the packages given
# as arguments, and a user that owns /data.
set -eu
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends tini "$@"
rm -rf /var/lib/apt/lists/*
groupadd --gid 10001 stepcell
useradd --uid 10001 --gid 10001 --home-dir /data --create-home stepcell
