package plan

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// dimension is one thing that proxies use.
type dimension int

const (
	proxyCount dimension = iota
	cpuRequests
	memoryRequests
	cpuLimits
	memoryLimits
	dimensions
)

// Usage is what some proxies use, in thousandths of a unit. It is made of floats so that no amount overflows,
// and so that a proxy with no limit can count as infinite. The sums of real amounts are exact.
type Usage [dimensions]float64

// UsageOf is what a number of proxies use if each has these resources.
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

// Plus is the sum of two usages.
func (u Usage) Plus(other Usage) Usage {
	for d := range u {
		u[d] += other[d]
	}
	return u
}

// Exceeds says that a usage is greater than another in some dimension.
func (u Usage) Exceeds(other Usage) bool { return other.atLeast(u) != other }

// atLeast has the greater of two usages in each dimension.
func (u Usage) atLeast(other Usage) Usage {
	for d := range u {
		u[d] = max(u[d], other[d])
	}
	return u
}

// largestAmount is beyond any cluster, and its thousandths still fit an int64.
const largestAmount = 1e15

func thousandths(amount resource.Quantity) float64 {
	if amount.CmpInt64(largestAmount) > 0 {
		return largestAmount * 1000
	}
	return float64(amount.MilliValue())
}

// format writes an amount as a Kubernetes quantity.
func (d dimension) format(amount float64) string {
	amount = min(amount, largestAmount*1000)
	if d == memoryRequests || d == memoryLimits {
		return resource.NewQuantity(int64(math.Ceil(amount/1000)), resource.BinarySI).String()
	}
	return resource.NewMilliQuantity(int64(amount), resource.DecimalSI).String()
}

// describe puts an amount in words, such as "cpu requests of 500m".
func (d dimension) describe(amount float64) string {
	if d == proxyCount {
		return d.format(amount) + " proxies"
	}
	name := [dimensions]string{
		cpuRequests: "cpu requests", memoryRequests: "memory requests", cpuLimits: "cpu limits", memoryLimits: "memory limits",
	}[d]
	if math.IsInf(amount, 1) {
		return "proxies with no " + name
	}
	return name + " of " + d.format(amount)
}
