package plan

// MaxBalancers is how many load balancers Berth provisions in a cluster. With two addresses each, and twice
// that while all are renumbered, the ledger stays within a ConfigMap's 1 MiB.
const MaxBalancers = 1024

// checkRoom refuses a new load balancer past the limit. Those that exist are never touched.
func (b *builder) checkRoom() *Problem {
	if len(b.balancers) < MaxBalancers {
		return nil
	}
	return stalled(ReasonLimitExceeded, "the cluster has reached Berth's limit of %d load balancers; share one, or ask an admin to delete one that kubectl get loadbalancers lists", MaxBalancers)
}
