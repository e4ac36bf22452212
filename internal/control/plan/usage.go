package plan

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// dimension is one measure of what proxies use, such as their number or their CPU requests. It is an index of a Usage.
type dimension int

const (
	proxyCount dimension = iota
	cpuRequests
	memoryRequests
	cpuLimits
	memoryLimits
	dimensionCount
)

// Usage is what a set of proxies uses in each dimension, in thousandths of a unit.
// It uses floats so that no sum overflows, and so that a proxy with no limit can count as infinite.
// Realistic amounts are whole numbers that a float64 holds exactly, so their sums are exact too.
type Usage [dimensionCount]float64

// UsageOf returns what a number of proxies use together, if each has these resources.
func UsageOf(proxies int32, each corev1.ResourceRequirements) Usage {
	count := float64(proxies)
	limit := func(name corev1.ResourceName) float64 {
		amount, limited := each.Limits[name]
		if !limited {
			return math.Inf(1)
		}
		return count * thousandths(amount)
	}
	return Usage{
		proxyCount:     count * 1000,
		cpuRequests:    count * thousandths(each.Requests[corev1.ResourceCPU]),
		memoryRequests: count * thousandths(each.Requests[corev1.ResourceMemory]),
		cpuLimits:      limit(corev1.ResourceCPU),
		memoryLimits:   limit(corev1.ResourceMemory),
	}
}

// Plus returns the sum of two usages.
func (u Usage) Plus(other Usage) Usage {
	for d := range u {
		u[d] += other[d]
	}
	return u
}

// Exceeds reports whether u is greater than other in any dimension.
func (u Usage) Exceeds(other Usage) bool { return other.atLeast(u) != other }

// atLeast returns the greater of two usages in each dimension.
func (u Usage) atLeast(other Usage) Usage {
	for d := range u {
		u[d] = max(u[d], other[d])
	}
	return u
}

// maxAmount is more than any cluster has of a resource. In thousandths, it still fits an int64.
const maxAmount = 1e15

// thousandths converts a quantity to thousandths of its unit. A quantity above maxAmount counts as maxAmount.
func thousandths(amount resource.Quantity) float64 {
	if amount.CmpInt64(maxAmount) > 0 {
		return maxAmount * 1000
	}
	return float64(amount.MilliValue())
}

// format writes an amount, given in thousandths, as a Kubernetes quantity.
func (d dimension) format(amount float64) string {
	amount = min(amount, maxAmount*1000)
	if d == memoryRequests || d == memoryLimits {
		return resource.NewQuantity(int64(math.Ceil(amount/1000)), resource.BinarySI).String()
	}
	return resource.NewMilliQuantity(int64(amount), resource.DecimalSI).String()
}

// describe words an amount for a message, such as "cpu requests of 500m".
func (d dimension) describe(amount float64) string {
	if d == proxyCount {
		return d.format(amount) + " proxies"
	}
	name := [dimensionCount]string{
		cpuRequests:    "cpu requests",
		memoryRequests: "memory requests",
		cpuLimits:      "cpu limits",
		memoryLimits:   "memory limits",
	}[d]
	if math.IsInf(amount, 1) {
		return "proxies with no " + name
	}
	return name + " of " + d.format(amount)
}
