package pod

import (
	"cmp"
	"strconv"
)

// unlimitedMemory is what the builtin proxy budgets when it has no limit.
const unlimitedMemory = 4 << 30

// MemoryLimit is the limit that a proxy must keep to, in bytes, or zero for none.
//
// asked is the limit in the pod's template, or zero. A LimitRange or a webhook may give the container another, so fromKubelet is what
// the downward API reports. For a container with no limit that is the node's allocatable memory, so it only ever lowers the result.
func MemoryLimit(asked int64, fromKubelet string) int64 {
	actual, err := strconv.ParseInt(fromKubelet, 10, 64)
	if err != nil || actual <= 0 || actual >= cmp.Or(asked, unlimitedMemory) {
		return asked
	}
	return actual
}
