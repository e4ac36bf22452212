# The steps that the scripts of the end-to-end tests, the soak and the conformance suite have in common.
# Source this file from the root of the repository. With KEEP=1, those scripts can follow each other on one lab.
# shellcheck shell=bash

lab=$PWD/test/lab/lab
state=$("$lab" dir)

# kubectl prints only errors.
kubectl() { "$lab" kubectl "$@" >/dev/null; }

# install_packages NAME...: install the Debian packages that are missing.
install_packages() {
  if dpkg -s "$@" >/dev/null 2>&1; then return; fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# use_lab boots a lab that goes down when the script ends. With KEEP, it uses the lab that is up, and leaves it up.
use_lab() {
  [[ -n ${KEEP:-} ]] || trap '"$lab" down' EXIT
  if [[ -z ${KEEP:-} || ! -f $state/cp/pid ]]; then "$lab" up; fi
}

# load_images ARCHIVE...: load the images that the lab does not have in this build. It sets images_changed if there was one.
load_images() {
  local archive record sum
  images_changed=
  for archive in "$@"; do
    record=$state/${archive##*/}.sha256
    sum=$(sha256sum <"$archive")
    if [[ -f $record && $sum == "$(cat "$record")" ]]; then continue; fi
    "$lab" load "$archive"
    echo "$sum" >"$record"
    images_changed=1
  done
}

# await_deleted_namespaces waits for the namespaces that an earlier suite deleted to be gone.
await_deleted_namespaces() {
  "$lab" kubectl get namespaces --field-selector status.phase=Terminating -o name |
    xargs -r "$lab" kubectl wait --for=delete --timeout 3m >/dev/null
}

# start_berth installs Berth. If the lab already has Berth, its pods are replaced, since they may run another build.
start_berth() {
  kubectl delete pods --all --namespace berth-system
  kubectl apply -f deploy/install.yaml
  kubectl wait --for=condition=Established --timeout 1m customresourcedefinitions --all
  kubectl --namespace berth-system rollout status --timeout 3m deployment/berth-operator
  kubectl --namespace berth-system rollout status --timeout 3m daemonset/berth-speaker
}
