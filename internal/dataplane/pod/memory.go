package pod

import (
	"cmp"
	"strconv"
)

// budgetWithoutLimit is what the builtin proxy budgets when it has no limit.
const budgetWithoutLimit = 4 << 30

// MemoryLimit returns the limit that a proxy must keep to, in bytes, or zero for none.
//
// fromTemplate is the limit in the pod's template, or zero. fromKubelet is the limit that the downward API reports,
// which a LimitRange or a webhook may have changed. For a container with no limit, the API reports the node's
// allocatable memory. So fromKubelet can only lower the result.
func MemoryLimit(fromTemplate int64, fromKubelet string) int64 {
	actual, err := strconv.ParseInt(fromKubelet, 10, 64)
	if err != nil || actual <= 0 || actual >= cmp.Or(fromTemplate, budgetWithoutLimit) {
		return fromTemplate
	}
	return actual
}
